"""How many sockets a machine type has, which no cloud's catalog says."""

from hpcstack.catalog.machine import MachineType
from hpcstack.catalog.table import load_table

_FEWEST_CORES_ON_TWO = 18
_MOST_ARM_CORES_ON_ONE = 96


def count_sockets(provider: str, machine: MachineType) -> int:
    """A family's largest type is taken for a whole host, which on x86 has two sockets."""
    host = max((each.cores for each in load_table(provider).types(machine.family)), default=machine.cores)
    per_socket = _MOST_ARM_CORES_ON_ONE if machine.architecture == "arm64" else host // 2
    two = machine.cores > per_socket and machine.cores >= _FEWEST_CORES_ON_TWO and machine.cores % 2 == 0
    return 2 if two else 1
