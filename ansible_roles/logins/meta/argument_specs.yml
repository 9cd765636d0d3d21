---
argument_specs:
  main:
    short_description: On a pool node, admit a user only to a job of theirs. Elsewhere, limit what one user can take
    options:
      logins_runs_jobs:
        description: Whether this is a pool node.
        type: bool
        required: true
      logins_slurm_cgroups:
        description: Whether Slurm tracks jobs with its own cgroup plugin.
        type: bool
        required: true
