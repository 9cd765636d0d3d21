---
- name: Install Spack's build tools
  ansible.builtin.include_role:
    name: packages
    tasks_from: install
  vars:
    packages_names: "{{ spack_packages }}"

- name: Make the folder for Spack's settings
  ansible.builtin.file:
    path: /etc/spack
    state: directory
    mode: "0755"
