---
argument_specs:
  main:
    short_description: Everyday tools, a /tmp on disk, and environment modules with one for the MPI
    options:
      workplace_mpi:
        description: The MPI's name, version and prefix, as the role mpi found them.
        type: dict
      workplace_container:
        description: Whether the node is a container.
        type: bool
        required: true
