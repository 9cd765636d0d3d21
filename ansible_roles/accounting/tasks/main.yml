---
- name: Install
  ansible.builtin.import_tasks: install.yml

- name: Configure
  ansible.builtin.import_tasks: configure.yml

- name: Make the accounts
  ansible.builtin.import_tasks: accounts.yml
