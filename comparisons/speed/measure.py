"""Time one tool on one workload, in this process. ``run.py`` starts a new one for each."""

import json
import resource
import sys
import time

import numpy as np
import peers
from workloads import WORKLOADS

#: What each of our studies asks for.
STUDIES = {
    "profile": {"methods": ["profile"]},
    "rstar": {"methods": ["rstar"]},
    "widths": {"methods": ["profile"], "widths": True},
    "jeffreys": {"priors": ["jeffreys"]},
    "reference": {"priors": ["reference"]},
    "three priors": {"priors": ["flat", "jeffreys", "reference"]},
    "posterior widths": {"priors": ["jeffreys"], "widths": True},
}


def timed(work, count=1):
    """CPU and wall seconds for each of ``count`` things, and the peak gigabytes so far."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    spent = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return [spent[0] / count, spent[1] / count, peak]


def declared(workload, seed=0):
    import pymc as pm

    with pm.Model() as model:
        workload.declare(pm, workload.simulate(np.random.default_rng(seed)))
    return model


def study(workload, tool, replicates):
    """What each further replicate costs, with its simulation; the set-up is given apart."""
    import bayesconf as bc

    options = {"priors": (), "methods": (), "widths": False} | STUDIES[tool]
    options |= {"model": declared(workload), "truth": workload.truth, "progressbar": False}

    def run(count):
        return bc.coverage("psi", replicates=count, random_seed=1, **options).summary()

    few = replicates // 10
    if run(few)["coverage"].isna().all():
        return None
    # Replicates that need kernels of their own must not leave a compilation in the timed runs.
    run(few + replicates)
    short, long = (np.array(timed(lambda n=n: run(n))) for n in (few, few + replicates))
    each = (long - short) / replicates
    return [each[0], each[1], long[2], short[1] - few * each[1]]


def repeated(replicate, seconds):
    rng = np.random.default_rng(0)
    replicate(rng)
    count = max(3, int(seconds / timed(lambda: replicate(rng))[1]))
    return timed(lambda: [replicate(rng) for _ in range(count)], count)


def compare(workload, seed, **options):
    import bayesconf as bc

    both = bc.compare(
        "psi", model=declared(workload, seed), random_seed=1, progressbar=False, **options
    )
    return both.summary()


def measure(tool, workload, replicates, seconds):
    if tool in STUDIES:
        return study(workload, tool, replicates)
    if tool in ("iminuit", "blackjax", "nutpie"):
        return repeated(getattr(peers, tool)(workload), seconds)
    if tool in ("glm.fit", "lme4"):
        return peers.in_r(workload, seconds)
    if tool == "first compare":
        return timed(lambda: compare(workload, 0))
    if tool == "first by hand":
        return timed(
            lambda: peers.first_answer(workload, workload.simulate(np.random.default_rng(0)))
        )
    options = {"priors": (), "methods": ["profile"]} if tool == "interval" else {}
    compare(workload, 0, **options)
    each = [timed(lambda seed=seed: compare(workload, seed, **options)) for seed in (1, 2, 3)]
    return np.median(each, axis=0).tolist()


if __name__ == "__main__":
    name, scale, tools, replicates, seconds = json.loads(sys.argv[1])
    found = {tool: measure(tool, WORKLOADS[name](scale), replicates, seconds) for tool in tools}
    print(json.dumps(found))
