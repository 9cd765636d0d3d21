---
argument_specs:
  main:
    short_description: slurmdbd and a MariaDB of its own on the head, with an account for each project
    options:
      accounting_folder:
        description: On shared storage, so that the history outlives the head.
        type: path
        required: true
      accounting_system:
        description: The operating system. When it changes, a new database takes in the old one's jobs.
        type: str
        required: true
      accounting_mounts:
        description: What must be mounted before the database starts.
        type: list
        elements: path
        required: true
      accounting_projects:
        description: By name, each a Project of hpcstack/node/protocol/accounting.py.
        type: dict
        required: true
      accounting_users:
        description: The names of all who submit jobs.
        type: list
        elements: str
        required: true
