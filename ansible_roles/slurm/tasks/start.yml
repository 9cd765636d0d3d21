---
# Last of all, since a waiting job starts on a node as soon as its slurmd does.
- name: Start slurmd
  ansible.builtin.command:
    argv: "{{ slurm_start }}"
  register: slurm_service
  changed_when: "'changed' in slurm_service.stdout"
  when: slurm_runs_jobs

# Slurm drains a node that booted with less than slurm.conf then said. Drains by a person are left alone.
- name: Return resized nodes to service
  ansible.builtin.command: /usr/local/bin/hpcstack-node admin resume-resized
  register: slurm_resumed
  changed_when: slurm_resumed.rc == 0 and (slurm_resumed.stdout | from_json).nodes | length > 0
  until: slurm_resumed is success
  retries: 5
  delay: 2
  when: slurm_is_controller
