---
# The groups `installed` and `configured` are the nodes that need not have that half again. Only hpcstack fills them.
- name: Install the software
  ansible.builtin.import_playbook: install.yml

- name: Set up the cluster
  hosts: controller:workers:!configured
  become: true
  gather_facts: false
  # Going on without a node would drop it from slurm.conf, and end its jobs.
  any_errors_fatal: true
  tasks:
    - name: Wait for each node and gather its facts
      ansible.builtin.import_role:
        name: base
        tasks_from: inspect
      vars:
        base_stamps: [/run/hpcstack-configured.json]
      when: "'installed' in group_names"

    # Never in install.yml, so that a new version leaves images as they are.
    - name: Install the node program
      ansible.builtin.import_role:
        name: node
        rolespec_validate: false

    - name: Set up the system
      ansible.builtin.import_role:
        name: base
        tasks_from: configure

    - name: Set up shared storage
      ansible.builtin.import_role:
        name: storage
        tasks_from: configure

    - name: Set up the cluster's account
      ansible.builtin.import_role:
        name: base
        tasks_from: account

    - name: Set up munge
      ansible.builtin.import_role:
        name: munge
        tasks_from: configure

    - name: Start accounting
      ansible.builtin.include_role:
        name: accounting
        tasks_from: configure
      when: hpcstack_is_head

    - name: Set up accounting on the login node
      ansible.builtin.include_role:
        name: accounting
        tasks_from: client
      when: inventory_hostname == 'login'

    # Before the users, who could otherwise log in and take the head's cloud role.
    - name: Prepare the head for watch
      ansible.builtin.include_role:
        name: watch
      when: hpcstack_is_head and hpcstack_watch

    # Before Slurm, which would start their waiting jobs on a new node.
    - name: Set up the users' accounts
      ansible.builtin.import_role:
        name: users

    - name: Set up GPUs
      ansible.builtin.include_role:
        name: nvidia
        tasks_from: configure
      when: hpcstack_gpus > 0

    - name: Set up EFA
      ansible.builtin.include_role:
        name: efa
        tasks_from: configure
      when: hpcstack_fabric == 'efa'

    - name: Set up InfiniBand or RDMA
      ansible.builtin.include_role:
        name: rdma
        tasks_from: configure
      when: hpcstack_fabric in ['infiniband', 'rdma']

    - name: Set up MPI
      ansible.builtin.import_role:
        name: mpi
        tasks_from: configure

    - name: Set up environment modules
      ansible.builtin.import_role:
        name: workplace
        tasks_from: configure
        rolespec_validate: false

    - name: Set up EESSI
      ansible.builtin.include_role:
        name: eessi
        tasks_from: configure
      when: "'eessi' in hpcstack_extras"

    - name: Set up Spack
      ansible.builtin.include_role:
        name: spack
        tasks_from: configure
      when: "'spack' in hpcstack_extras"

    - name: Set up run records
      ansible.builtin.import_role:
        name: records
        tasks_from: configure

    - name: Set up scratch
      ansible.builtin.include_role:
        name: scratch
        tasks_from: configure
      when: scratch_tiers | length > 0 or 'hpcstack_scratch' in ansible_facts.ansible_local

    - name: Set up Slurm
      ansible.builtin.import_role:
        name: slurm
        tasks_from: configure

    - name: Set up the rules for logins
      ansible.builtin.import_role:
        name: logins
        rolespec_validate: false

    - name: Cancel removed users' jobs
      ansible.builtin.import_role:
        name: users
        tasks_from: jobs

    - name: Set up spot notices
      ansible.builtin.include_role:
        name: spot
      when: spot_enabled or 'hpcstack_spot' in ansible_facts.ansible_local

    - name: Set up monitoring
      ansible.builtin.include_role:
        name: monitoring
      when: monitoring_enabled or 'hpcstack_monitoring' in ansible_facts.ansible_local

    - name: Set up the health check
      ansible.builtin.import_role:
        name: health
        tasks_from: configure
      when: hpcstack_is_head

    - name: Gather the usual facts for your own roles
      ansible.builtin.setup:
        gather_subset: [min]
      when: hpcstack_user_roles | length > 0

    # By path, so that one of yours may have the name of one of ours.
    - name: Run your own roles # noqa: role-name[path]
      ansible.builtin.include_role:
        name: "{{ playbook_dir }}/user_roles/{{ hpcstack_user_role }}"
      loop: "{{ hpcstack_user_roles }}"
      loop_control:
        loop_var: hpcstack_user_role
      when: hpcstack_user_roles | length > 0

    - name: Run your own scripts
      ansible.builtin.include_role:
        name: scripts
      when: hpcstack_scripts | length > 0

    - name: Run pending handlers
      ansible.builtin.meta: flush_handlers

    - name: Bring the node into service
      ansible.builtin.import_role:
        name: slurm
        tasks_from: start

    # Only now: after a failure, the next plan must see which edits the nodes have yet to follow.
    - name: Publish the applied spec on the head
      ansible.builtin.copy:
        content: "{{ hpcstack_record | b64decode }}\n"
        dest: /etc/hpcstack/record.json
        mode: "0644"
      when: hpcstack_is_head and hpcstack_record is defined

    # In /run, so that a node is looked at again after a reboot.
    - name: Record that the node is configured
      ansible.builtin.command:
        argv: [tee, /run/hpcstack-configured.json]
        stdin: "{{ {'format': 1, 'digest': hpcstack_digest, 'base_node': base_node, 'slurm_found': slurm_found} | to_json }}"
      changed_when: false
      when: hpcstack_digest is defined

- name: Prove that the cluster works
  hosts: controller
  become: true
  gather_facts: false
  tags: [health]
  tasks:
    - name: Run the health check
      ansible.builtin.command: runuser --login hpc --command /usr/local/bin/hpcstack-health
      changed_when: false
