"""Whether a job computes on GPUs, and on which types its runs can then speak for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hpcstack.economics.runs import Run
from hpcstack.economics.speeds import catalog_type


@dataclass(frozen=True)
class GpuUse:
    per_node: int = 0
    """The fewest GPUs that a node must have. 0 for a job that also runs without any."""
    models: frozenset[str] = frozenset()
    """Of the GPUs that it ran on, as far as they are known."""
    measured: frozenset[str] = frozenset()

    @classmethod
    def of(cls, runs: Sequence[Run], asked: int = 0) -> Self:
        """`asked` is the job file's `gpus_per_node`. Without it the runs decide."""
        runs = [run for run in runs if run.outcome == "completed"]
        machines = {name: catalog_type(name) for name in {run.instance_type for run in runs}}
        stated = [run.gpus_per_node for run in runs if run.gpus_per_node]
        on_gpus = bool(stated) or any(machine and machine.gpus for machine in machines.values())
        on_cpus = any(
            (machine := machines[run.instance_type]) and not (machine.gpus or run.gpus_per_node)
            for run in runs
        )
        return cls(
            asked or int(on_gpus and not on_cpus),
            frozenset(machine.gpu_model for machine in machines.values() if machine and machine.gpu_model),
            frozenset(machines),
        )

    def refusal(self, instance_type: str) -> str | None:
        """Why the runs say nothing of this type. A processor's speed says nothing of a GPU's."""
        machine = catalog_type(instance_type)
        if not (self.per_node and machine) or instance_type in self.measured:
            return None
        ran_on = " or ".join(sorted(self.models))
        if not machine.gpus:
            return f"The job runs on GPUs{f' ({ran_on})' if ran_on else ''}, and {instance_type} has none."
        if self.models and machine.gpu_model not in self.models:
            return (
                f"The job ran on {ran_on}, which says nothing of the {machine.gpu_model} in {instance_type}."
            )
        return None
