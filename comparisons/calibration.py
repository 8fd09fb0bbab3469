"""The calibration panel: how often each 2.5% tail misses, in small continuous samples.

Every data set is simulated. Prints a Markdown table, a row at a time.
"""

import argparse

import numpy as np
import pymc as pm

import bayesconf as bc

METHODS = ("auto", "wald", "profile", "rstar")


def normal(n, focus):
    mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
    pm.Normal("y", mu, sigma, observed=np.arange(n))
    return focus(mu, sigma), {"mu": 1.0, "sigma": 1.0}


def gamma(n, focus):
    shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
    pm.Gamma("y", shape, rate, observed=np.arange(1.0, n + 1))
    return focus(shape, rate), {"shape": 2.0, "rate": 1.0}


def weibull_quantile():
    shape, scale = pm.HalfFlat("shape"), pm.HalfFlat("scale")
    pm.Weibull("y", shape, scale, observed=np.arange(1.0, 9))
    return pm.math.log(scale) + np.log(np.log(10 / 9)) / shape, {"shape": 1.5, "scale": 1.0}


def length(count):
    mu = pm.Flat("mu", shape=count)
    pm.Normal("y", mu, 1, observed=np.ones(count))
    return pm.math.sqrt((mu**2).sum()), {"mu": np.full(count, 3 / np.sqrt(count))}


def neyman_scott():
    mu, sigma = pm.Flat("mu", shape=10), pm.HalfFlat("sigma")
    pm.Normal("y", mu, sigma, observed=np.arange(20.0).reshape(2, 10))
    return sigma, {"mu": np.arange(10.0), "sigma": 1.0}


def behrens_fisher():
    mu, sigma = pm.Flat("mu", shape=2), pm.HalfFlat("sigma", shape=2)
    group = np.repeat([0, 1], [5, 10])
    pm.Normal("y", mu[group], sigma[group], observed=np.arange(15.0))
    return mu[0] - mu[1], {"mu": [0.0, 0.0], "sigma": [2.0, 1.0]}


def lognormal_mean():
    mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
    pm.LogNormal("y", mu, sigma, observed=np.arange(1.0, 11))
    return pm.math.exp(mu + sigma**2 / 2), {"mu": 0.0, "sigma": 1.0}


def bounded_mean():
    mu = pm.HalfFlat("mu")
    pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=np.arange(6.0))
    return mu, {"mu": 0.1, "sigma": 1.0}


def variance_component():
    tau, errors = pm.HalfFlat("tau"), np.linspace(0.5, 1.5, 8)
    pm.Normal("y", pm.Flat("mu"), pm.math.sqrt(errors**2 + tau**2), observed=np.arange(8.0))
    return tau, {"mu": 0.0, "tau": 0.2}


def correlation():
    mu, sigma, rho = pm.Flat("mu", shape=2), pm.HalfFlat("sigma", shape=2), pm.Uniform("rho", -1, 1)
    covariance = (np.eye(2) + rho * (1 - np.eye(2))) * sigma * sigma[:, None]
    pm.MvNormal("y", mu, cov=covariance, observed=np.sin(np.arange(16.0) ** 2).reshape(8, 2))
    return rho, {"mu": [0.0, 0.0], "sigma": [1.0, 1.0], "rho": 0.7}


def uniform():
    end = pm.HalfFlat("end")
    pm.Uniform("y", 0, end, observed=np.linspace(0.1, 0.9, 5))
    return end, {"end": 1.0}


PROBLEMS = {
    "Normal mean, n = 5": lambda: normal(5, lambda mu, sigma: mu),
    "Normal spread, n = 5": lambda: normal(5, lambda mu, sigma: sigma),
    "Standardised mean 1, n = 6": lambda: normal(6, lambda mu, sigma: mu / sigma),
    "Gamma shape 2, n = 8": lambda: gamma(8, lambda shape, rate: shape),
    "Gamma mean, shape 2, n = 10": lambda: gamma(10, lambda shape, rate: shape / rate),
    "Weibull 10% quantile, n = 8": weibull_quantile,
    "Length 3, 10 means": lambda: length(10),
    "Length 3, 50 means": lambda: length(50),
    "Neyman-Scott, 10 pairs": neyman_scott,
    "Behrens-Fisher, n = 5 and 10, spreads 2 and 1": behrens_fisher,
    "Log-normal mean, spread 1, n = 10": lognormal_mean,
    "Mean 0.1 bounded at 0, spread 1, n = 6": bounded_mean,
    "Between-study spread 0.2, 8 errors from 0.5 to 1.5": variance_component,
    "Correlation 0.7, n = 8": correlation,
    "Uniform end point, n = 5": uniform,
}


def row(name, replicates, replays):
    settings = {"priors": (), "widths": False, "random_seed": 1, "progressbar": False}
    with pm.Model():
        focus, truth = PROBLEMS[name]()
        study = bc.coverage(focus, truth=truth, replicates=replicates, methods=METHODS, **settings)
    summary = study.summary()
    cells = []
    for each in summary.itertuples():
        tails = f"{100 * each.truth_below:.1f}, {100 * each.truth_above:.1f}"
        failures = f" ({each.failed} failed)" if each.failed else ""
        cells.append("refused" if each.failed == replicates else tails + failures)
    chosen = summary["method"].iloc[0]
    others = sum(study.replay(i)["auto"].method != chosen for i in range(replays))
    return f"| {name} | {chosen} | {' | '.join(cells)} | {others} of {replays} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10_000)
    parser.add_argument("--replays", type=int, default=20, help="replicates analysed singly")
    parser.add_argument("--only", default="", help="run the problems whose name contains this")
    given = parser.parse_args()
    print("| Problem | `auto` chose | `auto` | Wald | Profile | r* | Chose otherwise singly |")
    print("|---" * 7 + "|")
    for problem in PROBLEMS:
        if given.only in problem:
            print(row(problem, given.replicates, given.replays), flush=True)
