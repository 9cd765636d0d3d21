---
# As one task, since each costs time on every node.
- name: Read the node's hardware, and prepare for its Slurm daemon
  ansible.builtin.command:
    argv: >-
      {{ ['sh', '-c', lookup('file', 'prepare.sh'), 'prepare']
         + (['controller', slurm_state, slurm_system] if slurm_is_controller
            else ['worker', inventory_hostname] if slurm_runs_jobs else ['client']) }}
    expand_argument_vars: false
  register: slurm_prepared
  changed_when: "'changed' in slurm_prepared.stdout_lines"

- name: Record the node's hardware
  ansible.builtin.set_fact:
    slurm_found: "{{ dict(slurm_prepared.stdout | regex_findall('(\\w+)=(\\S+)')) }}"

- name: Render slurm.conf # noqa: run-once[task]
  ansible.builtin.set_fact:
    slurm_conf: "{{ lookup('template', 'slurm.conf.j2') }}"
    slurm_uses_cgroups: "{{ slurm_can_use_cgroups }}"
  vars:
    slurm_hardware: "{{ dict(slurm_nodes | zip(slurm_nodes | map('extract', hostvars, 'slurm_found'))) }}"
  run_once: true

# Slurm would drain it and queue its job again, and the node would be made anew for ever.
- name: Check that the node has the hardware that slurm.conf declares
  ansible.builtin.fail:
    msg: >-
      {{ inventory_hostname }} has {{ slurm_cores }} cores of {{ slurm_found.ThreadsPerCore }} threads and
      {{ slurm_found.RealMemory }} MiB, but Slurm expects {{ slurm_declared_cores }} of {{ slurm_declared.ThreadsPerCore }}
      and {{ slurm_declared.RealMemory }} MiB. Choose another instance type, or a fixed count.
  vars:
    slurm_declared: "{{ dict(slurm_line | default('', true) | regex_findall('(\\w+)=(\\S+)')) }}"
    slurm_line: "{{ slurm_conf | regex_search('NodeName=' ~ inventory_hostname ~ ' State=CLOUD .*') }}"
    slurm_cores: "{{ slurm_found.SocketsPerBoard | int * slurm_found.CoresPerSocket | int }}"
    slurm_declared_cores: "{{ slurm_declared.Sockets | int * slurm_declared.CoresPerSocket | int }}"
  when:
    - slurm_declared | length > 0
    - >-
      slurm_cores | int < slurm_declared_cores | int
      or slurm_found.CPUs | int < slurm_declared_cores | int * slurm_declared.ThreadsPerCore | int
      or slurm_found.RealMemory | int * 100 < slurm_declared.RealMemory | int * slurm_least_memory_percent

# Before any node has it, so that a setting which Slurm refuses takes nothing down.
- name: Try the spec's settings on a controller of their own
  ansible.builtin.command:
    argv: [/usr/local/bin/hpcstack-node, try-settings]
    stdin: "{{ slurm_conf }}"
  changed_when: false
  when: slurm_is_controller and slurm_settings | length > 0

- name: Install the prolog and epilog
  ansible.builtin.copy:
    src: "{{ playbook_dir }}/user_scripts/{{ item }}"
    dest: /etc/slurm/{{ item }}
    mode: "0700"
  loop: "{{ slurm_hooks }}"
  when: slurm_runs_jobs

- name: Write Slurm's settings
  ansible.builtin.copy:
    content: "{{ slurm_conf if item.name == 'slurm.conf' else lookup('template', item.name ~ '.j2') }}"
    dest: "{{ item.folder | default('/etc/slurm') }}/{{ item.name }}"
    mode: "{{ item.mode | default('0644') }}"
  loop: "{{ slurm_files + (slurm_controller_files if slurm_is_controller else slurm_worker_files if slurm_runs_jobs else []) }}"
  loop_control:
    label: "{{ item.name }}"
  vars:
    slurm_files: [{ name: slurm.conf }, { name: gres.conf }, { name: plugstack.conf }]
    slurm_unit_file: { name: hpcstack.conf, folder: "/etc/systemd/system/{{ slurm_daemon }}.service.d" }
    slurm_controller_files: ["{{ slurm_unit_file }}", { name: job_submit.lua }, { name: mail.json, folder: /etc/hpcstack }]
    slurm_worker_files: ["{{ slurm_unit_file }}", { name: cgroup.conf }, { name: task-prolog, mode: "0755" }]

# With projects, the controller takes jobs only from those whom the database knows.
- name: Make the accounts
  ansible.builtin.import_role:
    name: accounting
    tasks_from: accounts
    rolespec_validate: false
  when: slurm_is_controller

# A change to the list of nodes needs a restart of every daemon, the controller first. Jobs outlive it.
- name: Start slurmctld
  ansible.builtin.command:
    argv: "{{ slurm_start }}"
  register: slurm_service
  changed_when: "'changed' in slurm_service.stdout"
  when: slurm_is_controller

- name: Move waiting jobs out of closed accounts, and note the pools' prices
  ansible.builtin.command:
    argv: [/usr/local/bin/hpcstack-node, accounting, settle]
  register: slurm_settled
  changed_when: slurm_settled.stdout != ''
  when: slurm_is_controller

# On a new head, so that jobs are recovered and concluded with nobody connected. A reboot starts it anyway.
- name: Resume the supervision of unfinished jobs
  ansible.builtin.systemd_service:
    name: hpcstack-supervisors
    state: started
  changed_when: false
  when: slurm_is_controller

# Before a new node comes into service, since a waiting job may take it along with these.
- name: Send the list of nodes to those that were set up earlier
  ansible.builtin.command:
    argv: "{{ ['bash', '-c', lookup('file', 'spread.sh'), 'spread'] + slurm_others }}"
    expand_argument_vars: false
  register: slurm_spread
  changed_when: "'changed' in slurm_spread.stdout"
  when: slurm_is_controller and slurm_others | length > 0
