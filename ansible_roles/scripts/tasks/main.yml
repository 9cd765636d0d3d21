---
- name: Copy your scripts
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/user_scripts/setup/"
    dest: /var/lib/hpcstack/scripts/
    mode: "0700"
    directory_mode: "0755"

- name: Run your scripts
  ansible.builtin.command:
    argv: [bash, -c, "{{ lookup('file', 'run.sh') }}", run, "/var/lib/hpcstack/scripts/{{ item }}"]
    expand_argument_vars: false
  environment:
    HPCSTACK_POOL: "{{ scripts_pool }}"
  loop: "{{ scripts_names }}"
  register: scripts_run
  changed_when: "'changed' in scripts_run.stdout"
  # Ansible would go on to the next script after one has failed.
  loop_control:
    break_when: [scripts_run.rc != 0]
