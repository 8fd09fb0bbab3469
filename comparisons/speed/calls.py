"""Time every public call and command, on made-up data and on ten times as much.

    python comparisons/speed/calls.py [PATTERN ...] [--scales 1 10] [--profile]

Patterns are regular expressions for the names of calls. Each row has the CPU and wall seconds of a
first call and of a repeat, and the ratio of the repeats' CPU times. A first call includes
compilation, unless an earlier row or a disk cache has done it. Commands run in a new process.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import bayesconf as bc

QUIET = {"random_seed": 1, "progressbar": False}
GAMMA = """import numpy as np, pymc as pm
with pm.Model() as model:
    y = np.random.default_rng(0).gamma(2, 3, {size})
    pm.Gamma("y", pm.HalfFlat("shape"), pm.HalfFlat("rate"), observed=y)
"""


def gamma(size):
    exec(GAMMA.format(size=size), names := {})
    return names["model"]


def shift(size):
    t = np.arange(size)
    y = np.random.default_rng(0).normal(1.5 * (t > size // 3))
    with pm.Model() as model:
        is_early = t <= pm.DiscreteUniform("tau", 0, size - 1)
        mean = pm.math.switch(is_early, pm.Flat("before"), pm.Flat("after"))
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
    return model


def on_models(scale):
    """20 gamma observations, or a series of 50; studies grow in replicates alone."""
    for prefix, focus, model, small, count in (
        ("", "shape", gamma(20 * scale), gamma(20), 1000),
        ("new observation: ", bc.NewObservation(), gamma(20 * scale), gamma(20), 100),
        ("pair: ", ("shape", "rate"), gamma(20 * scale), gamma(20), 100),
        ("change point: ", "tau", shift(50 * scale), shift(50), 100),
    ):
        for call in (bc.confidence, bc.posterior):
            yield prefix + call.__name__, partial(call, focus, model=model, **QUIET)
        options = {"model": small, "replicates": count * scale, "widths": False, **QUIET}
        yield prefix + "coverage of the CD", partial(bc.coverage, focus, priors=(), **options)
        options |= {"priors": ["jeffreys"], "methods": ()}
        yield prefix + "coverage of a posterior", partial(bc.coverage, focus, **options)
    yield "change_test", partial(bc.change_test, "tau", model=model, **QUIET)
    own = {"model": gamma(20 * scale)}
    yield "compare", partial(bc.compare, "shape", **own, **QUIET)
    yield "predict", partial(bc.predict, **own, **QUIET)
    yield "information", partial(bc.information, **own)
    yield "prior", (prior := partial(bc.prior, "reference", "shape", **own))
    yield "prior.logpdf", lambda found: found.logpdf({"shape": 1, "rate": 1}), prior
    yield "prior.matching_residual", lambda found: found.matching_residual(), prior
    yield "prior.plot", draw, prior
    cd = partial(bc.confidence, "shape", **own, **QUIET)
    yield "implied_prior", lambda found: draw(bc.implied_prior(found, **own)), cd


def fusions(scale):
    """100 sources; 10 where each is an object of its own or an argument of a function."""
    rng, count, fusion = np.random.default_rng(0), 100 * scale, bc.fusion
    y, se, events = rng.normal(1, 0.3, count), rng.uniform(0.3, 0.5, count), rng.poisson(9, count)
    makers = {
        "from_estimate": (y, se, 9),
        "from_interval": (y - 2 * se, y + 2 * se),
        "from_pvalue": (2 * stats.norm.sf(abs(y) / se), y),
        "from_correlation": (np.tanh(y / 2), 40),
        "from_variance": (np.exp(y), 20),
        "from_count": (events,),
        "from_table": (events, 60, events[::-1], 70),
        "from_rates": (events, 60, events[::-1], 70),
    }
    sources = {name: partial(getattr(fusion, name), *given) for name, given in makers.items()}
    for name, make in sources.items():
        yield name, make
        yield f"fuse: {name}", lambda found: bc.fuse(found).interval(), make
        yield f"random_effects: {name}", lambda found: fusion.random_effects(found).interval(), make
    normal, tables = sources["from_interval"], sources["from_table"]
    for method in ("normal", "laplace", "fisher", "tippett", "conditional"):
        yield f"fuse: {method}", lambda found, m=method: bc.fuse(found, m).interval(), tables
    yield "fuse: profile", lambda found: bc.fuse(found, conversion="profile").interval(), tables
    frozen = list(map(stats.norm, y[: 10 * scale], se))
    yield "fuse: SciPy objects", lambda: bc.fuse(frozen).interval()
    mean = partial(bc.fuse, focus=lambda *psi: np.mean(np.exp(psi), axis=0))
    yield "fuse: a function", lambda found: mean(found[: 10 * scale]).interval(), normal
    for focus in ("spread", "new"):
        yield f"random_effects: {focus}", partial(fusion.random_effects, focus=focus), normal
    yield "conflict", fusion.conflict, tables
    yield "Sources.summary", lambda found: found.summary(), tables
    levels = np.linspace(0.1, 0.99, 5 * scale)
    yield "from_intervals", partial(fusion.from_intervals, *stats.t(5).interval(levels), levels)
    yield "from_draws", partial(fusion.from_draws, rng.normal(size=100 * count))
    yield "from_cdf", partial(fusion.from_cdf, stats.gamma(count))


def samples(scale):
    """1,000 observations."""
    y, calls = np.random.default_rng(0).gamma(2, 3, 1000 * scale), bc.nonparametric

    def moments(theta, y):
        return np.column_stack([y - theta["mean"], (y - theta["mean"]) ** 2 - theta["sd"] ** 2])

    likelihood = partial(calls.empirical_likelihood, y)
    options = {"start": {"mean": 5, "sd": 5}, "focus": "sd"}
    yield "quantile_curve", lambda: bc.quantile_curve(y, [0.1, 0.5, 0.9]).summary()
    yield "empirical_likelihood", lambda: likelihood().interval()
    yield "empirical_likelihood: equations", lambda: likelihood(moments, **options).interval()
    yield "bootstrap", lambda: calls.bootstrap(y, random_seed=1).interval()
    each = calls.OnEach(lambda data: calls.empirical_likelihood(data["y"]))
    options = {"model": gamma(20), "replicates": 20 * scale, "priors": (), **QUIET}
    mean = options["model"]["shape"] / options["model"]["rate"]
    yield "OnEach", partial(bc.coverage, mean, methods=[each], **options)


def draw(result, **options):
    result.plot(**options).figure.canvas.draw()
    plt.close("all")


def results(scale):
    """The gamma model's, at 100 points; 2 scenarios of 2,000 replicates; 20 fused tables."""
    own, q = {"model": gamma(20 * scale), **QUIET}, np.linspace(0.01, 0.99, 100 * scale)
    design = {"truth": {"rate": 1}, "design": {"shape": np.linspace(1, 5, 2 * scale)}}
    options = {"model": gamma(20), "priors": (), "methods": ["wald", "profile"], **design, **QUIET}
    events = np.random.default_rng(0).poisson(9, (2, 20 * scale))
    makers = {
        "Distribution": partial(bc.confidence, "shape", **own),
        "Posterior": partial(bc.posterior, "shape", **own),
        "Comparison": partial(bc.compare, "shape", **own),
        "Region": partial(bc.confidence, ("shape", "rate"), method="profile", **own),
        "Fused": lambda: bc.fuse(bc.fusion.from_table(events[0], 60, events[1], 70)),
        "Study": cache(partial(bc.coverage, "shape", **options)),
    }
    members = {
        "Distribution": {"cdf": [4 * q], "pdf": [4 * q], "ppf": [q], "interval": [q[::10]]}
        | {"rvs": [100 * len(q)], "transform": [np.log], "to_datatree": []},
        "Posterior": {"interval": [], "mode": [], "to_datatree": [1000 * scale]},
        "Comparison": {"summary": [], "gaps": [], "finding": []},
        "Region": {"contains": [4 * q, q], "boundary": [], "area": []},
        "Study": {"summary": [], "measures": [], "differences": ["wald"], "uniformity": []}
        | {"failures": [], "observed": [0], "replay": [0]},
    }
    for kind, make in makers.items():
        for name, given in members.get(kind, {}).items():
            yield f"{kind}.{name}", lambda found, n=name, g=given: getattr(found, n)(*g), make
        yield f"{kind}.plot", draw, make
        yield f"{kind}.save", lambda found: found.save("saved.nc"), make
        yield f"{kind}: load", lambda _: bc.load("saved.nc"), lambda m=make: m().save("saved.nc")
    for kind in ("levels", "uniformity", "zip", "widths"):
        yield f"Study.plot: {kind}", partial(draw, kind=kind), makers["Study"]
    yield "Fused.plot: forest", partial(draw, kind="forest"), makers["Fused"]
    yield "write_report: a fusion", partial(bc.write_report, "fused.html"), makers["Fused"]
    for name in ("report.html", "report.md", "report.tex"):
        for kind in ("Comparison", "Study"):
            yield f"{kind}.{name}", lambda found, name=name: found.report(name), makers[kind]


def commands(scale):
    def run(line):
        command = [sys.executable, "-m", "bayesconf", *line.split()]
        subprocess.run(command, check=True, capture_output=True)

    Path("model.py").write_text(GAMMA.format(size=20 * scale))
    compare = "compare model.py -f shape --seed 1 -o both.nc"
    yield "bayesconf --help", partial(run, "--help")
    yield "bayesconf demo", partial(run, f"demo --replicates {2000 * scale}")
    yield "bayesconf compare", partial(run, compare)
    yield "bayesconf coverage", partial(run, "coverage model.py -f shape --seed 1")
    yield "bayesconf report", lambda _: run("report both.nc"), partial(run, compare)


def timed(work, *makers, profiler=None):
    """CPU seconds, with those of child processes, and wall seconds. Inputs are made anew first."""
    inputs = [make() for make in makers]
    cpu, wall = time.process_time() + sum(os.times()[2:4]), time.perf_counter()
    if profiler:
        with profiler:
            work(*inputs)
        profiler.print()
    else:
        work(*inputs)
    return time.process_time() + sum(os.times()[2:4]) - cpu, time.perf_counter() - wall


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    parser.add_argument("--profile", action="store_true", help="profile repeats with pyinstrument")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bc.BayesconfWarning)
    header = "".join(f"{f'x{n} {when}':>16}" for n in options.scales for when in ("first", "again"))
    print(f"{'CPU and wall seconds':42}{header}   ratio")
    for group in (on_models, fusions, samples, results, commands):
        rows = {}
        for scale in options.scales:
            for name, *case in group(scale):
                if any(re.search(pattern, name) for pattern in options.patterns):
                    profiler = options.profile and import_module("pyinstrument").Profiler()
                    rows.setdefault(name, []).extend(
                        [timed(*case), timed(*case, profiler=profiler)]
                    )
                    if scale == options.scales[-1]:
                        cells = "".join(f"{cpu:9.3f}{wall:7.2f}" for cpu, wall in rows[name])
                        ratio = rows[name][-1][0] / rows[name][1][0]
                        print(f"{name:42}{cells}{ratio:8.1f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
