---
- name: Make Slurm's accounts match the projects
  ansible.builtin.command:
    argv: [/usr/local/bin/hpcstack-node, accounting, apply]
    stdin: "{{ accounting_settings | to_json }}"
  vars:
    accounting_settings:
      version: 1
      folder: "{{ accounting_folder }}"
      projects: "{{ accounting_projects | zip(accounting_projects.values()) | list }}"
      users: "{{ accounting_users }}"
  register: accounting_applied
  changed_when: accounting_applied.stdout != ''
