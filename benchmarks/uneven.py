"""What `balance` gains: the heat solver on two local nodes, one held to half speed, in interleaved pairs.

Usage: python benchmarks/uneven.py [SPEC] [--pairs N] [--seconds OF_AN_EQUAL_SPLIT]

Needs root and two idle cores. SPEC is that of a running local cluster whose first two pools have a node each.
Each node is pinned to a core of its own, and the second has a CPU quota, in turns of 2 ms. The baseline is
the plain solver, heat.c, which splits the rows equally. A job's time is all of its time in the allocation, so
it has the measuring in it.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import throttle
from support import cluster, hpcstack, paired_ratio, verdict

from hpcstack.files import asset

TARGET = 0.27
LARGE, SMALL = 7000, 500
"""A step on the small grid is shorter than one turn of the quota."""
FREE_STEPS = 80
CALIBRATIONS = 3
BUILD = """for name in heat resilient; do
    [ -e $name ] || mpicc -O2 -ffp-contract=off $name.c -o $name -lhpcstack -lm
done"""


class Bench:
    def __init__(self, spec: Path, folder: Path) -> None:
        self.spec, self.folder = spec, folder
        self.nodes = json.loads(hpcstack(spec, "status", "--json"))["nodes"][1:3]
        self.workdir = hpcstack(spec, "ssh", "--", "mktemp -d -p ~").strip()

    def run(self, program: str, n: int, steps: int) -> dict[str, Any]:
        job = {
            "version": 1,
            "name": "uneven-benchmark",
            "upload": [str(asset(f"samples/heat/{name}.c")) for name in ("heat", "resilient")],
            "workdir": self.workdir,
            "build": BUILD,
            "command": f"./{program} {n} {steps} >>printed",
            "before": "echo weights ${HPCSTACK_WEIGHTS-none} >printed",
            "pool": {node["pool"]: 1 for node in self.nodes},
            "ranks_per_node": 1,
            "balance": program == "resilient",
            "time_limit": "3m",
            "download": ["printed"],
        }
        (self.folder / "job.yaml").write_text(json.dumps(job))
        record = json.loads(hpcstack(self.spec, "run", self.folder / "job.yaml", "--json"))
        printed = dict(map(str.split, (self.folder / "printed").read_text().splitlines()))
        return printed | {"id": record["id"], "job": record["seconds"], "loop": float(printed["seconds"])}

    def pair(self, n: int, steps: int, equal_first: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        order = ("heat", "resilient") if equal_first else ("resilient", "heat")
        done = {program: self.run(program, n, steps) for program in order}
        equal, weighted = done["heat"], done["resilient"]
        if equal["checksum"] != weighted["checksum"]:
            sys.exit(f"The answers differ: {equal['checksum']} and {weighted['checksum']}.")
        times = (f"{name} {weighted[name]:.2f} s / {equal[name]:.2f} s" for name in ("job", "loop"))
        print(f"  n={n}: {', '.join(times)}; weights {weighted['weights']}", flush=True)
        return equal, weighted

    def calibrate(self, slow: str) -> tuple[float, float]:
        """The share of a core at which that node has half its speed, and the time of a step with no quota.

        Half of a core has given from 0.34 to 0.59 of the speed, and a slower node makes the target easier.
        """
        share, shares, free = 0.5, [], []
        for _ in range(CALIBRATIONS):
            free.append(self.run("heat", LARGE, FREE_STEPS)["loop"])
            with throttle.held(slow, share):
                speed = free[-1] / self.run("heat", LARGE, FREE_STEPS)["loop"]
            print(f"  {share:.0%} of a core gives {speed:.2f} of the speed", flush=True)
            shares.append(share * 0.5 / speed)
            share = statistics.median(shares)
        return share, statistics.median(free) / FREE_STEPS

    def half_speed(self, pairs: int, seconds: float, free: float) -> tuple[bool, list[str]]:
        """`free` is the time of an equal split's step with no quota."""
        steps = round(seconds / (2 * free))
        equal, weighted = zip(*(self.pair(LARGE, steps, not i % 2) for i in range(pairs)), strict=True)
        speed = free * steps / statistics.median(run["loop"] for run in equal)
        print(f"An equal split goes at the held node's pace: {speed:.3f} of that with no quota.")
        for name, title in (("loop", "The solver's loop"), ("job", "The whole job")):
            ratio, low, high = paired_ratio([run[name] for run in weighted], [run[name] for run in equal])
            print(f"{title} takes {1 - ratio:.1%} less time (95%: {1 - high:.1%} to {1 - low:.1%}).")
        above, below = (statistics.geometric_mean(run["job"] for run in runs) for runs in (weighted, equal))
        met = verdict("Weighted / equal, same checksum", above, below, 1 - TARGET, at_least=False)
        if not (fair := speed >= 0.45):
            print("The node was slower than half speed, which makes the target too easy.")
        print("Where steps are shorter than the quota's turns:")
        self.pair(SMALL, 3000, True)
        return met and fair, [run["id"] for run in weighted]


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("spec", nargs="?")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=27)
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the quota is lifted.
    settings = {"pools": {"fast": {"count": 1}, "slow": {"count": 1}}}
    with cluster(settings, given.spec) as spec, tempfile.TemporaryDirectory() as folder:
        bench, cores = Bench(spec, Path(folder)), sorted(os.sched_getaffinity(0))
        fast, slow = (hpcstack(spec, "ssh", node["name"], "--", throttle.NAMESPACE) for node in bench.nodes)
        with throttle.pinned(fast, cores[0]), throttle.pinned(slow, cores[-1]):
            print("Where the nodes are alike:")
            bench.pair(LARGE, FREE_STEPS, False)
            print("The quota for half speed:")
            share, free = bench.calibrate(slow)
            print(f"With one node held to {share:.0%} of its core:")
            with throttle.held(slow, share):
                met, ids = bench.half_speed(given.pairs, given.seconds, free)
        runs = json.loads(hpcstack(spec, "runs", "list", "--app", "uneven-benchmark", "--json"))["runs"]
        cost = statistics.median(run["phases"]["weigh"] for run in runs if run["job"] in ids)
        print(f"Measuring takes {cost:.2f} s.")
        hpcstack(spec, "runs", "delete", "--app", "uneven-benchmark", "--yes")
        hpcstack(spec, "ssh", "--", f"rm -r {bench.workdir}")
    return not met


if __name__ == "__main__":
    sys.exit(main())
