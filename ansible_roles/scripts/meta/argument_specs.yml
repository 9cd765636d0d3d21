---
argument_specs:
  main:
    short_description: The spec's own scripts, each run once on a node and again when it is edited
    options:
      scripts_names:
        description: Files in the folder user_scripts, in the order to run them.
        type: list
        elements: str
        required: true
      scripts_pool:
        description: What the scripts get as HPCSTACK_POOL.
        type: str
        required: true
