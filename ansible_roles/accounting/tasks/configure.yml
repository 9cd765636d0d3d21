---
# A new database takes seconds to make, in which other roles can run.
- name: Start the database and slurmdbd
  ansible.builtin.command:
    argv:
      - bash
      - -c
      - "{{ lookup('file', 'configure.sh') }}"
      - configure
      - "{{ accounting_folder }}"
      - "{{ accounting_system }}"
      - "{{ accounting_mounts | join(' ') }}"
    expand_argument_vars: false
  register: accounting_started
  changed_when: "'changed' in accounting_started.stdout"
