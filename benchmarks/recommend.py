"""The speed and memory of `recommend` over the whole catalog, beside importing statsmodels.api.

Usage: python benchmarks/recommend.py DATA, where DATA holds catalog/ and runs/
"""

import os
import sys
import tempfile
from pathlib import Path

from offline import interleaved, run

from hpcstack.catalog import load_table, providers
from hpcstack.catalog.scores import read_scores, save_scores

HPCSTACK = (sys.executable, "-m", "hpcstack")


def main(data: Path, home: Path) -> bool:
    os.environ["XDG_DATA_HOME"] = str(home / ".local/share")
    machines = [machine for name in providers() for machine in load_table(name).types()]
    types, prices = len(machines), sum(len(one.prices) + len(one.spot_prices) for one in machines)
    print(f"The catalog has {types:,} types and {prices:,} prices.")
    job = ("--runs", data / "runs/npb_gcp.csv", "--app", "npb-bt", "--size", "2.65e11")
    search = ("--deadline", "2h", "--arch", "any", "--nodes", "1-256")
    # With scores, fewer types are alike, so there is more to predict.
    scores = read_scores(data / "catalog/benchmarks.csv", ["passmark_float", "passmark_mem_threaded"])
    save_scores(scores, replace=True)
    memory: list[float] = []
    seconds, base = interleaved(
        lambda: memory.append(run(home, *HPCSTACK, "recommend", *job, *search)),
        lambda: run(home, sys.executable, "-c", "import statsmodels.api"),
        rounds=5,
    )
    ratio = seconds / base
    print(f"recommend / import statsmodels: {seconds:.2f} s / {base:.2f} s = {ratio:.2f} (target: under 3)")
    print(f"recommend, peak memory: {max(memory):.0f} MB (target: under 1,000)")
    return ratio < 3 and max(memory) < 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if main(Path(sys.argv[1]).absolute(), Path(folder)) else "A target was missed.")
