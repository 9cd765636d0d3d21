"""A job's `size`, and its earlier runs on that scale."""

from hpcstack.economics.runs import Run
from hpcstack.economics.size_formula import names_in, size_of
from hpcstack.errors import HpcstackError

__all__ = ["names_in", "resized", "size_of"]


def resized(runs: list[Run], formula: str) -> list[Run]:
    """A run made before `size` was added or changed has a size on another scale, but its parameters hold."""

    def one(run: Run) -> Run:
        try:
            return run.model_copy(update={"size": size_of(formula, run.params)}) if run.params else run
        except HpcstackError:
            return run

    return list(map(one, runs)) if names_in(formula) else runs
