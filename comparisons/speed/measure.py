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


def study(workload, tool, seconds):
    """What each further replicate costs, with its simulation; the set-up is given apart."""
    import jax

    import bayesconf as bc

    options = {"priors": (), "methods": (), "widths": False} | STUDIES[tool]
    options |= {"model": declared(workload), "truth": workload.truth, "progressbar": False}

    def run(count):
        return bc.coverage("psi", replicates=count, random_seed=1, **options).summary()

    def cost(count):
        """Run again if a replicate needed a kernel that had not been compiled."""
        compilations.clear()
        spent = np.array(timed(lambda: run(count)))
        return np.array(timed(lambda: run(count))) if compilations else spent

    few, compilations = 250, []
    jax.monitoring.register_event_duration_secs_listener(
        lambda *event, **_: compilations.append(event)
    )
    if run(few)["coverage"].isna().all():
        return None
    short, count = cost(few), 4 * few
    while (extra := (long := cost(few + count)) - short)[0] < max(seconds, short[0]):
        count *= int(np.clip(1.5 * max(seconds, short[0]) / max(extra[0], 1e-3), 2, 16))
    return [extra[0] / count, extra[1] / count, long[2], short[1] - few * extra[1] / count]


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


def measure(tool, workload, seconds):
    if tool in STUDIES:
        return study(workload, tool, 1.5 * seconds)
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
    name, scale, tools, seconds = json.loads(sys.argv[1])
    found = {tool: measure(tool, WORKLOADS[name](scale), seconds) for tool in tools}
    print(json.dumps(found))
