---
- name: List the projects for hpcstack-spend
  ansible.builtin.copy:
    content: "{{ accounting_settings | to_json }}\n"
    dest: /etc/hpcstack/accounting.json
    mode: "0644"
