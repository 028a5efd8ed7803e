"""Times each command beside natively built peers, in one run and with a warm page cache.

Every job reports its median wall time and its peak resident size. The peers' folders are source trees with a `build`.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from calibration_case import CASES, run_calibration_case
from harness import CACHE, REAL_MODELS, run, tool
from many_cores import many_cores
from matrix import MATRIX
from model_cases import deepseek, depth, families, folders, imatrices, model
from timing import Bench, forced

USUAL = {name: partial(model, name=name) for name in ["standard", *REAL_MODELS]} | {
    case.__name__.replace("_", "-"): case
    for case in [folders, depth, deepseek, families, imatrices, *MATRIX, many_cores]
}
SLOW = {case: partial(run_calibration_case, case=case) for case in CASES}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--ik", type=Path)
    parser.add_argument(
        "--cases",
        nargs="+",
        default=list(USUAL),
        choices=USUAL | SLOW,
        metavar="CASE",
        help=f"by default {' '.join(USUAL)}; these take hours in all, and run only when named: {' '.join(SLOW)}",
    )
    parser.add_argument("--types", nargs="+", help="in place of a case's own mixes")
    parser.add_argument("--isa", help="force our instruction set; the peers run as they were built")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("time"):
        sys.exit("GNU time is needed: apt-get install time")

    print(run(tool("quantize"), *forced(options), "--version").stdout.decode().strip(), f"on {options.threads} threads")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        bench = Bench(options, Path(scratch))
        for case in options.cases:
            (USUAL | SLOW)[case](bench)
    print("Missed: " + "; ".join(bench.missed) if bench.missed else "Every target that was measured is met.")


if __name__ == "__main__":
    main()
