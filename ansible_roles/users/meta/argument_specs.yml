---
argument_specs:
  main:
    short_description: People's accounts, with homes on shared storage
    description:
      - Run it after base's account.yml and before Slurm starts, and the tasks in jobs.yml after that.
      - An account that it made earlier and that is no longer wanted is closed. No user's file is ever deleted.
    options:
      users_wanted:
        description: Each with name, uid, admin and ssh_keys.
        type: list
        elements: dict
        default: []
      users_admin_keys:
        description: The keys of hpc and of the account that Ansible uses. Sessions of keys that leave the list are ended.
        type: list
        elements: str
        default: []
      users_has_login:
        description: Whether the cluster has a login node.
        type: bool
        default: false
      users_is_head:
        description: Whether this node makes the homes and keys.
        type: bool
        required: true
      users_homes:
        description: The folder of home folders, on shared storage.
        type: path
        required: true
      users_node_keys:
        description: A folder on shared storage for the keys that users have between nodes.
        type: path
        required: true
      users_trusted:
        description: The addresses and ranges from which those keys work.
        type: list
        elements: str
        required: true
      users_pools:
        description: The pools' names.
        type: list
        elements: str
        required: true
      users_mounts:
        description: The shared file systems on which users need a place to work.
        type: list
        elements: path
        default: []
