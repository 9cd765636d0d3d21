---
- name: Make Slurm's accounts match the projects
  ansible.builtin.command:
    argv: [/usr/local/bin/hpcstack-node, accounting, apply]
    stdin: "{{ accounting_settings | to_json }}"
  register: accounting_applied
  changed_when: accounting_applied.stdout != ''
