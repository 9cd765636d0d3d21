---
- name: Write the MPI's module, and keep /tmp on the disk
  ansible.builtin.command:
    argv:
      - bash
      - -c
      - "{{ lookup('file', 'configure.sh') }}"
      - configure
      - "{{ workplace_mpi.name }}"
      - "{{ workplace_mpi.version }}"
      - "{{ workplace_mpi.prefix }}"
    expand_argument_vars: false
  register: workplace_configured
  changed_when: "'changed' in workplace_configured.stdout"
