---
- name: Tie logins to jobs, or limit what they take
  ansible.builtin.command:
    argv: [bash, -c, "{{ lookup('file', 'adopt.sh' if logins_runs_jobs else 'limit.sh') }}", logins, "{{ logins_choice }}"]
    expand_argument_vars: false
  vars:
    logins_choice: "{{ 'newest' if logins_slurm_cgroups else 'allow' }}"
  register: logins_set
  changed_when: "'changed' in logins_set.stdout"
