---
# Debian's mariadb-server would add a second server, which listens on a port.
accounting_packages: >-
  {{ ['slurmdbd', 'mariadb-server-core', 'mariadb-client'] if ansible_facts.os_family == 'Debian'
     else ['slurm-slurmdbd', 'mariadb-server'] }}
