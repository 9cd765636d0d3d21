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

# Any other module would lose its own files, which are there. If something holds /tmp, the next boot does this.
- name: Take the temporary file system off /tmp
  ansible.builtin.raw: umount /tmp || true
  changed_when: true
  when: "'unmount /tmp' in workplace_configured.stdout"
