---
# Both daemons on every node, so that one image serves for all of them.
slurm_packages: >-
  {{ ['slurm-client', 'slurmd', 'slurmctld'] if ansible_facts.os_family == 'Debian' else ['slurm', 'slurm-slurmd', 'slurm-slurmctld'] }}
slurm_pam_packages: ["{{ 'libpam-slurm-adopt' if ansible_facts.os_family == 'Debian' else 'slurm-pam_slurm' }}"]
slurm_own_pool: "{{ slurm_pools[slurm_nodes[inventory_hostname].pool] if slurm_runs_jobs else {} }}"
# Slurm has version 2 from 22.05. Local nodes share their host's cores and devices, whatever it has.
slurm_can_use_cgroups: >-
  {{ not slurm_container and slurm_hardware.values() | map(attribute='CgroupVersion')
     | reject('in', ['1', '2'] if slurm_found.Version is version('22.05', '>=') else ['1']) | list | length == 0 }}
slurm_controllers: "{{ slurm_found.CgroupControllers.split(',') if slurm_uses_cgroups else [] }}"
slurm_scratch_in_memory: "{{ 'memory' in slurm_own_pool.get('scratch', []) }}"
# The kernel would count a job's files in that tier as its memory, though Slurm has set their room aside.
slurm_constrains_memory: "{{ 'memory' in slurm_controllers and not slurm_scratch_in_memory }}"
slurm_daemon: "{{ 'slurmctld' if slurm_is_controller else 'slurmd' }}"
slurm_start:
  - /usr/local/sbin/hpcstack-service
  - "{{ slurm_daemon }}"
  - /usr/sbin/{{ slurm_daemon }}
  - /etc/slurm
  - /etc/systemd/system/{{ slurm_daemon }}.service.d
