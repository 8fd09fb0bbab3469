"""Time bayesconf beside hand-written alternatives, and print the times and their ratios.

Run ``python comparisons/speed/run.py`` on an idle machine, with the ``benchmark`` extra installed.
R with lme4 adds two peers. Ratios are of wall time for a first or repeated answer, and of CPU time
in a study, where on Linux every tool is given one core.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from workloads import WORKLOADS

#: Tools in one group share a process, and so their compilations and their peak memory.
PATHS = {
    "cd": [["profile", "rstar", "widths"], ["iminuit"], ["glm.fit"]],
    "posterior": [["jeffreys", "reference", "three priors", "posterior widths"], ["blackjax"]],
    "nutpie": [["nutpie"]],
    "answers": [["first compare", "again"], ["first by hand"], ["interval"], ["lme4"]],
}
#: Each ratio's target, and the tools whose least time is its numerator and its denominator.
RATIOS = {
    "profile vs peer (>= 10)": (["iminuit", "glm.fit"], ["profile"]),
    "Jeffreys vs BlackJAX (>= 20)": (["blackjax"], ["jeffreys"]),
    "reference vs BlackJAX (>= 20)": (["blackjax"], ["reference"]),
    "Jeffreys vs nutpie (>= 100)": (["nutpie"], ["jeffreys"]),
    "r* / profile (<= 3)": (["rstar"], ["profile"]),
    "three priors / one (<= 1.5)": (["three priors"], ["jeffreys"]),
    "profile widths (<= 5)": (["widths"], ["profile"]),
    "posterior widths (<= 5)": (["posterior widths"], ["jeffreys"]),
    "first answer vs by hand (>= 2)": (["first by hand"], ["first compare"]),
    "interval vs lme4 (>= 2)": (["lme4"], ["interval"]),
}
BY_WALL = ("first compare", "first by hand", "again", "interval", "lme4")


def applies(tool, name, scale):
    if tool in ("glm.fit", "lme4"):
        own = WORKLOADS[name](1).family if tool == "glm.fit" else name == "mixed"
        return bool(own and shutil.which("Rscript"))
    slow = ("first compare", "first by hand", "again", "nutpie")
    return name == "mixed" if tool == "interval" else scale == 1 or tool not in slow


def in_new_process(name, scale, tools, seconds):
    """With empty caches for PyTensor, Numba and JAX."""
    arguments = name, scale, tools, seconds
    command = [sys.executable, Path(__file__).with_name("measure.py"), json.dumps(arguments)]
    with tempfile.TemporaryDirectory() as cache:
        env = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
        env |= {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        if tools[0] not in BY_WALL and shutil.which("taskset"):
            command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=list(PATHS))
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--seconds", type=float, default=0.5, help="the least time to measure")
    options, times = parser.parse_args(), {}
    print(f"{'workload':16}{'tool':18}{'CPU ms':>12}{'wall ms':>12}{'peak GB':>9}{'set-up s':>10}")
    for scale in options.scales:
        for name in options.workloads:
            label = f"{name} x{scale}"
            for group in (group for path in options.paths for group in PATHS[path]):
                tools = [tool for tool in group if applies(tool, name, scale)]
                found = in_new_process(name, scale, tools, options.seconds) if tools else {}
                for tool, (cpu, wall, peak, *setup) in ((k, v) for k, v in found.items() if v):
                    times.setdefault(label, {})[tool] = wall if tool in BY_WALL else cpu
                    print(
                        f"{label:16}{tool:18}{1e3 * cpu:12.4f}{1e3 * wall:12.4f}{peak:9.2f}",
                        *(f"{x:9.2f}" for x in setup),
                        flush=True,
                    )
    table = pd.DataFrame(times)
    ratios = {
        title: table.reindex(above).min() / table.reindex(below).min()
        for title, (above, below) in RATIOS.items()
    }
    ratios["again, seconds (< 1)"] = table.reindex(["again"]).min()
    for tool in ("profile", "jeffreys"):
        own = table.reindex([tool]).min()
        small = own.reindex([f"{label.split()[0]} x1" for label in own.index]).to_numpy()
        ratios[f"{tool}, x10 / x1 (<= 12)"] = (own / small)[own.index.str.endswith("x10")]
    print(
        pd.DataFrame(ratios)
        .reindex(table.columns)
        .T.dropna(how="all")
        .round(1)
        .to_string(na_rep="-")
    )


if __name__ == "__main__":
    main()
