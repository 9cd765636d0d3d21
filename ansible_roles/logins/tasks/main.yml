---
- name: Tie logins to jobs, or limit what they take
  ansible.builtin.command:
    argv: [bash, -c, "{{ lookup('file', 'adopt.sh' if logins_runs_jobs else 'limit.sh') }}", logins]
    expand_argument_vars: false
  register: logins_set
  changed_when: "'changed' in logins_set.stdout"
