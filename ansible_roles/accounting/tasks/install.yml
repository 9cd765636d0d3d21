---
- name: Install packages
  ansible.builtin.include_role:
    name: packages
    tasks_from: install
  vars:
    packages_names: "{{ accounting_packages }}"
  when: accounting_packages is not subset(packages_present | default([]))

- name: Install the database's launcher and units
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "{{ item.mode }}"
    directory_mode: "0755"
  loop:
    - { src: start-database, dest: /usr/local/lib/hpcstack/, mode: "0755" }
    - { src: units/, dest: /usr/local/lib/systemd/system/, mode: "0644" }
  loop_control:
    label: "{{ item.src }}"
