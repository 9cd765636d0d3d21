"""A burst of short array tasks: whether each is accounted for, and how `status` and `spend` grow with them.

Usage: python benchmarks/burst.py [TASKS]

A tenth as many run first, as the baseline. Memory is the command's peak, here and on the head.
"""

import json
import os
import shlex
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support import HPCSTACK, cluster, hpcstack, run, timed, verdict

PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
ON_HEAD = {"status": "admin status", "spend": "accounting spend"}
SETTLING_SECONDS = 600


def on_head(spec: Path, line: str) -> str:
    return hpcstack(spec, "ssh", "--", line)


def burst(spec: Path, tasks: int) -> bool:
    began, name = time.monotonic(), f"burst-{tasks}"
    options = f"--job-name={name} --array=1-{tasks} --oversubscribe --mem=50M --output=/dev/null"
    on_head(spec, f"sbatch {options} --wrap true; while squeue -h | grep -q .; do sleep 5; done")
    seconds = time.monotonic() - began
    counting = f"sacct -nX -S 2000-01-01 -E now -s cd --name={name} | wc -l"
    while True:
        accounted = int(on_head(spec, counting))
        exported = json.loads(hpcstack(spec, "runs", "list", "--app", name, "--json"))["runs"]
        if accounted == len(exported) == tasks or time.monotonic() > began + seconds + SETTLING_SECONDS:
            break
        time.sleep(5)
    print(
        f"{tasks:,} tasks in {seconds:.0f} s: {accounted:,} in sacct, {len(exported):,} run records",
        flush=True,
    )
    return accounted == len(exported) == tasks


def measure(spec: Path, command: str) -> tuple[float, float, float]:
    """Seconds, and MB here and on the head."""
    seconds = statistics.median(timed(lambda: hpcstack(spec, command, "--json")) for _ in range(5))
    here = run(spec.parent, sys.executable, "-c", PEAK, *HPCSTACK, command, "--json")
    line = f"echo '{{\"periods\": [0]}}' | python3 -c {shlex.quote(PEAK)} hpcstack-node {ON_HEAD[command]}"
    return seconds, float(here), float(on_head(spec, line))


def main(tasks: str = "10000") -> bool:
    met, figures = [], []
    with cluster({"pools": {"compute": {"count": 2, "price": 36}}}) as spec:
        for count in (int(tasks) // 10, int(tasks)):
            met.append(burst(spec, count))
            figures.append({command: measure(spec, command) for command in ON_HEAD})
        total = json.loads(hpcstack(spec, "spend", "--json"))["total_usd"]
        shown = json.loads(hpcstack(spec, "status", "--json"))["spent_usd"]
    met.append(verdict("status's spend / spend's rows", shown, total, 1.01, at_least=False, unit=" USD"))
    for command in ON_HEAD:
        for place, (what, unit) in enumerate(
            (("time", " s"), ("memory", " MB"), ("memory on the head", " MB"))
        ):
            few, many = (each[command][place] for each in figures)
            met.append(verdict(f"{command}, {what}", many, few, 11, at_least=False, unit=unit))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state  # So that the records stay out of your own store.
        sys.exit(0 if main(*sys.argv[1:]) else "A target was missed.")
