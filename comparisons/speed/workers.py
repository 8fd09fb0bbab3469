"""How a study scales: two workers against one core, and the memory of a million replicates.

Run ``python comparisons/speed/workers.py`` on an idle Linux machine with at least two cores. Each
measurement is a new process pinned to its cores, so that start-up and compilation are counted.
The model is a gamma sample of 15, with its mean as the focus.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time


def measure(replicates, workers, cores, priors):
    os.sched_setaffinity(0, cores)
    # JAX sizes its thread pool when it is imported, which must be after the pinning.
    import numpy as np
    import pymc as pm

    import bayesconf as bc

    with pm.Model():
        shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
        pm.Deterministic("mean", shape / rate)
        pm.Gamma("y", shape, rate, observed=np.linspace(0.5, 3, 15))
        start = time.perf_counter()
        study = bc.coverage(
            "mean",
            truth={"shape": 2.0, "rate": 1.0},
            replicates=replicates,
            priors=priors,
            methods=("profile",),
            workers=workers,
            random_seed=1,
            progressbar=False,
        )
    coverage = study.summary()["coverage"].tolist()
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": seconds, "gigabytes": gigabytes, "coverage": coverage}


def in_new_process(*arguments):
    command = [sys.executable, __file__, "--measure", json.dumps(arguments)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1_000_000, help="for the speed-up")
    parser.add_argument("--large", type=int, default=1_000_000, help="for the memory")
    parser.add_argument("--measure", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(*options.measure)))
        return
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This benchmark needs two cores.")

    one, two = (in_new_process(options.replicates, n, cores[:n], ["jeffreys"]) for n in (1, 2))
    print(f"Profile CD and Jeffreys posterior, with widths, {options.replicates:,} replicates")
    print(f"  one process on one core  {one['seconds']:7.1f} s")
    print(f"  two workers on two cores {two['seconds']:7.1f} s")
    print(f"  speed-up                 {one['seconds'] / two['seconds']:7.2f}")
    large = in_new_process(options.large, 1, cores, [])
    print(f"Profile CD, with widths, {options.large:,} replicates")
    print(f"  time                     {large['seconds']:7.1f} s")
    print(f"  peak memory              {large['gigabytes']:7.2f} GB")
    if one["coverage"] != two["coverage"]:
        sys.exit("The two runs disagree.")
    if large["gigabytes"] >= 2:
        sys.exit("The large study needed 2 GB or more.")


if __name__ == "__main__":
    main()
