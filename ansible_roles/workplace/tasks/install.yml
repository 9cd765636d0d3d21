---
- name: Install packages
  ansible.builtin.include_role:
    name: packages
    tasks_from: install
  vars:
    packages_names: "{{ workplace_packages }}"
  when: workplace_packages is not subset(packages_present | default([]))

- name: Give every Bash the command module
  ansible.builtin.copy:
    src: module.bash
    dest: /etc/hpcstack/
    mode: "0644"
