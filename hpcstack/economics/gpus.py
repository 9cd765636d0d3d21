"""Whether a job computes on GPUs, and on which types its runs can then speak for it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from hpcstack.economics.runs import Run
from hpcstack.economics.speeds import catalog_type

# These have a slice of one GPU, which the catalog counts as a whole.
_SLICED = re.compile(
    r"Standard_N(V(6|12|18)|C(8|16))ads_A10_v\d|gr?6f\..*|g4-standard-(6|12|24)|vcg-a16-.*-[248]vram|vcg-a40-.*"
)


def gpus_of(run: Run) -> int:
    """On each node. A job that asked for none may still have used those that its nodes had."""
    machine = catalog_type(run.instance_type)
    return run.gpus_per_node or (machine.gpus if machine else 0)


def with_gpus(runs: Sequence[Run], asked: int) -> Sequence[Run]:
    """A job that asks for GPUs had them in its runs, if neither these nor their types say anything of any."""
    if not asked or any(map(gpus_of, runs)):
        return runs
    return [
        run.model_copy(update={"gpus_per_node": asked}) if run.gpus_per_node is None else run for run in runs
    ]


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
        if _SLICED.fullmatch(instance_type):
            return f"The job runs on whole GPUs, and {instance_type} has a slice of one."
        if self.models and machine.gpu_model not in self.models:
            return (
                f"The job ran on {ran_on}, which says nothing of the {machine.gpu_model} in {instance_type}."
            )
        return None
