---
- name: Look for CernVM-FS
  ansible.builtin.stat:
    path: /usr/bin/cvmfs_config
    get_checksum: false
  register: eessi_client

- name: Install CernVM-FS
  ansible.builtin.include_tasks: client.yml
  when: not eessi_client.stat.exists

# CernVM-FS's default configuration knows EESSI's servers and keys.
- name: Set up the cache of CernVM-FS
  ansible.builtin.copy:
    content: |
      # Written by hpcstack. A proxy can be named in /etc/cvmfs/domain.d/eessi.io.local.
      CVMFS_CLIENT_PROFILE=single
      CVMFS_QUOTA_LIMIT={{ eessi_cache_mb }}
    dest: /etc/cvmfs/default.local
    mode: "0644"

- name: Add EESSI's modules to MODULEPATH
  ansible.builtin.copy:
    src: z-hpcstack-eessi.sh
    dest: /etc/profile.d/
    mode: "0644"
