---
- name: Install packages
  ansible.builtin.include_role:
    name: packages
    tasks_from: install
  vars:
    packages_names: "{{ base_packages }}"
  when: base_packages is not subset(packages_present | default([]))

- name: Make the folder for the cluster's settings
  ansible.builtin.file:
    path: /etc/hpcstack
    state: directory
    mode: "0755"

- name: Install the helper scripts
  ansible.builtin.copy:
    src: "{{ item.src }}"
    dest: "{{ item.dest }}"
    mode: "{{ item.mode | default('0644') }}"
  loop:
    - { src: hpcstack-names, dest: /usr/local/sbin/, mode: "0755" }
    - { src: hpcstack-compile, dest: /usr/local/sbin/, mode: "0755" }
    - { src: hpcstack-permit, dest: /usr/local/sbin/, mode: "0755" }
    - { src: hpcstack-service, dest: /usr/local/sbin/, mode: "0755" }
    - { src: hpcstack-names.service, dest: /etc/systemd/system/ }
  loop_control:
    label: "{{ item.src }}"

- name: Keep a job's shared memory when its owner logs out
  ansible.builtin.copy:
    src: keep-ipc.conf
    dest: /etc/systemd/logind.conf.d/
    mode: "0644"
  notify: Restart logind

- name: Lift the limit on locked memory, for RDMA
  ansible.builtin.copy:
    content: "* - memlock unlimited\n"
    dest: /etc/security/limits.d/90-hpcstack.conf
    mode: "0644"
  when: not base_container
