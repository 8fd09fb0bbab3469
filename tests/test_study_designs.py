"""Designs, generators, drawn truths and exact studies."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from fixtures.studies import TRUTH, Student, assert_same, binomial, normal, run
from scipy import stats
from scipy.special import ndtri, xlogy

import bayesconf as bc


def assert_coverage(study, expected, level=0.95):
    table = study.summary(level)
    assert not table["failed"].any()
    assert (abs(table["coverage"] - expected) < 4 * table["mcse"]).all()


def test_a_grid_of_sizes_and_truths_is_labelled():
    design = {"n": [5, 20], "sigma": [1, 3.0]}
    study = run(model=normal, truth={"mu": 1}, design=design, widths=True)
    table = study.summary()
    assert table[["n", "sigma"]].values.tolist() == [[5, 1], [5, 3], [20, 1], [20, 3]]
    found = study.measures(unstack=True).sel(procedure="student")
    assert found["width"].dims == ("n", "sigma")
    for n, sigma in [(5, 3), (20, 1)]:
        width = 2 * stats.t.ppf(0.975, n - 1) * stats.chi.median(n - 1) / np.sqrt(n * (n - 1))
        assert found["width"].sel(n=n, sigma=sigma) == pytest.approx(sigma * width, rel=0.08)
    # Scenarios have their own streams.
    assert abs(np.corrcoef(study.pit[0, 0], study.pit[1, 0])[0, 1]) < 0.2
    rows = pd.DataFrame({"n": [5, 5, 20, 20], "sigma": [1, 3.0, 1, 3.0]})
    assert_same(study, run(model=normal, truth={"mu": 1}, design=rows, widths=True))


def test_truths_and_foci_may_be_functions_and_lists_label_themselves():
    study = run(
        lambda model: 2 * model["mu"],
        model=normal,
        truth=lambda level: [{"mu": level, "sigma": s} for s in (1, 2)],
        design={"level": [3, 4]},
        methods=("wald",),
        replicates=5,
    )
    assert study.factors == ("level_", "sigma")
    assert study.data["truth"].values.tolist() == [6, 6, 8, 8]
    study = run(model=lambda **factors: normal(), design={"mu": [7]}, replicates=5)
    assert study.summary()["truth"][0] == 7


def test_a_factory_may_reuse_one_model_with_new_data():
    with pm.Model() as model:
        mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
        pm.Normal("y", mu + pm.Data("shift", np.zeros(5)), sigma, observed=np.arange(5.0))

    def shifted(by):
        pm.set_data({"shift": np.full(5, by)}, model=model)
        return model

    study = run(model=shifted, design={"by": [0.0, 100.0]}, replicates=50)
    shifted(-100.0)
    assert study.data["estimate"].mean("replicate").squeeze().values == pytest.approx([1, 101], 0.5)
    assert study.observed(3)["y"].mean() == pytest.approx(study.data["estimate"][0, 0, 3].item())


def equicorrelated(rho):
    """Student's coverage when the five observations share a random shift."""
    ratio = (1 + 4 * rho) / (1 - rho)
    return 2 * stats.t.cdf(stats.t.ppf(0.975, 4) / np.sqrt(ratio), 4) - 1


def test_a_generating_model_with_a_latent_variable():
    with pm.Model() as generator:
        mu, shared = pm.Flat("mu"), pm.Normal("shared", 0, 1)
        pm.Normal("y", mu + shared, 1, observed=np.zeros(5))
    study = run(generator=generator, truth={"mu": 3}, replicates=1000)
    assert_coverage(study, equicorrelated(0.5))
    assert "draws 'shared' afresh" in study.summary()["note"][0]
    with pytest.raises(bc.InputError, match="no entry for 'mu'"):
        run(generator=generator, truth=None)
    with pytest.raises(bc.InputError, match="not a parameter of the generator"):
        run(generator=generator)
    with pytest.raises(bc.InputError, match="true_focus="):
        run("sigma", generator=generator, truth={"mu": 3})
    with pytest.raises(bc.InputError, match=r"shape \(5,\), but the model's has shape \(20,\)"):
        run(model=normal(20), generator=generator, truth={"mu": 3})


def test_a_generating_function():
    def generator(rng, rho):
        return {"y": 2 + np.sqrt(rho) * rng.normal() + np.sqrt(1 - rho) * rng.normal(size=5)}

    options = {"generator": generator, "truth": None, "design": {"rho": [0, 0.3]}}
    assert_coverage(run(true_focus=2, replicates=1000, **options), [0.95, equicorrelated(0.3)])
    outside = run("sigma", true_focus=-1, methods=("wald",), replicates=20, **options)
    assert (outside.summary()["truth_below"] == 1).all()
    with pytest.raises(bc.InputError, match="true_focus="):
        run(**options)


def test_a_posterior_is_calibrated_under_its_own_prior_only():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 0.5), 1, observed=0.5)
    options = {"model": model, "priors": ("declared",), "methods": (), "replicates": 1000}
    study = run(truth="prior", **options)
    assert stats.kstest(study.data["drawn_truth"][0], stats.norm(0, 0.5).cdf).pvalue > 0.001
    assert study.uniformity()["pvalue"][0] > 0.001
    assert_coverage(study, 0.8, level=0.8)
    # The posterior is N(y / 5, 1 / 5); here its mean misses the truth with variance 0.68.
    wider = run(truth={"mu": stats.norm(0, 1)}, **options)
    assert_coverage(wider, 2 * stats.norm.cdf(1.959964 * np.sqrt(0.2 / 0.68)) - 1)
    with pytest.raises(bc.InputError, match="proper prior"):
        run(truth="prior")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": {"m": [1]}}, "'m' is neither an argument"),
        ({"design": {"mu": []}}, "at least one value"),
        ({"design": [{"mu": 1}, {"sigma": 1}]}, "same names"),
        ({"design": {"mu": range(1000), "sigma": range(1000)}}, "1,000,000 scenarios"),
        ({"model": lambda n: normal(n)}, "missing a required argument: 'n'"),
        ({"model": lambda: None}, "returned None"),
        ({"true_focus": 1}, "goes with generator="),
        ({"generator": "t"}, "generator must be"),
        ({"generator": lambda rng: {"x": 1}}, "must give data for 'y'"),
        ({"design": {"sigma": [1, -1]}, "truth": TRUTH}, "outside the support"),
    ],
)
def test_bad_designs_get_one_clear_error(options, message):
    with pytest.raises(bc.InputError, match=message):
        run(**options)


def run_binomial(**options):
    defaults = {"model": binomial(), "truth": {"p": 0.18}, "methods": ("profile",)}
    return run("p", **(defaults | options))


def profile_coverage(n, p):
    y = np.arange(n + 1)
    deviance = 2 * (xlogy(y, y / (n * p)) + xlogy(n - y, (n - y) / (n - n * p)))
    return stats.binom.pmf(y, n, p)[deviance <= stats.chi2.ppf(0.95, 1)].sum()


def test_boundary_fits_are_answers_and_enumeration_is_exact():
    exact = run_binomial(exact=True)
    row = exact.summary().iloc[0]
    assert row["coverage"] == pytest.approx(0.84123, abs=5e-6)
    assert (row["mcse"], row["failed"], row["boundary"]) == (0, 0, 2)
    assert row["left_out"] < 1e-9
    assert exact.observed(0) == {"y": 1}
    simulated = run_binomial(replicates=20_000)
    assert_coverage(simulated, 0.84123)
    assert simulated.failures()["boundary"][0] / 20_000 == pytest.approx(0.13745, abs=0.01)


def test_the_sawtooth_of_binomial_intervals():
    grid = np.linspace(0, 0.5, 11)
    study = run_binomial(exact=True, truth=None, design={"p": grid}, priors=("jeffreys",))
    found = study.measures(unstack=True)["coverage"]
    expected = [1, *(profile_coverage(10, p) for p in grid[1:])]
    np.testing.assert_allclose(found.sel(procedure="profile"), expected, atol=1e-8)
    y = np.arange(11)[:, None]
    pit = stats.beta.cdf(grid, y + 0.5, 10.5 - y)
    expected = (stats.binom.pmf(y, 10, grid) * (abs(pit - 0.5) <= 0.475)).sum(axis=0)
    np.testing.assert_allclose(found.sel(procedure="jeffreys"), expected, atol=1e-8)


@dataclass(frozen=True)
class Total(bc.methods.Method):
    """Covers exactly when the first count is at most 4, and keeps what it was given."""

    name: str = "total"
    seen: list = field(default_factory=list, compare=False)

    def fit(self, sample):
        first = sample.data[0].reshape(len(sample), -1)[:, 0]
        self.seen.append(len(first))
        return bc.methods.Fitted(lambda psi, rows: np.where(first[rows] > 4, -3.0, 0.0))


def test_enumeration_of_unbounded_and_constrained_counts():
    options = {"methods": (Total(),), "exact": True}
    with pm.Model() as rates:
        mu = pm.HalfFlat("mu")
        pm.Poisson("y", mu * np.array([1, 2]), observed=[3, 4])
        pm.Bernoulli("z", 1 / (1 + mu), observed=1)
    row = run(model=rates, truth={"mu": 3}, **options).summary().iloc[0]
    assert row["coverage"] == pytest.approx(stats.poisson.cdf(4, 3), abs=1e-8)
    assert 0 < row["left_out"] < 1e-9
    with pm.Model() as shares:
        pm.Multinomial("y", 12, pm.Dirichlet("p", np.ones(3)), observed=[4, 4, 4])
    study = run("p[0]", model=shares, truth={"p": [0.2, 0.3, 0.5]}, **options)
    assert study.summary()["coverage"][0] == pytest.approx(stats.binom.cdf(4, 12, 0.2), abs=1e-8)
    with pytest.raises(bc.InputError, match="too large for exact=True"):
        run(model=rates, truth={"mu": 1e6}, **options)


def test_enumeration_under_another_generator():
    with pm.Model() as generator:
        p = pm.Uniform("p")
        pm.BetaBinomial("y", n=10, alpha=4 * p, beta=4 * (1 - p), observed=3)
    study = run_binomial(generator=generator, truth={"p": 0.25}, methods=(Total(),), exact=True)
    assert study.summary()["coverage"][0] == pytest.approx(stats.betabinom.cdf(4, 10, 1, 3))


class Noisy(Student):
    """Depends on the seeds alone."""

    def fit(self, sample):
        z = ndtri([np.random.default_rng(seed).random() for seed in sample.seeds])
        return bc.methods.Fitted(lambda psi, rows: z[rows])


def test_equal_data_sets_are_fitted_once_whatever_the_batches():
    method = Total()
    study = run_binomial(methods=(method, Noisy()), replicates=3000)
    # Two trials of eight pilot data sets come first.
    assert sum(method.seen[2:]) == len(np.unique(study.pit[0, 1])) <= 11
    assert study.pit[0, 1].std() < 0.12, "several seeds are averaged for each data set"
    assert "not in mcse" in study.summary()["note"][1]
    assert_same(study, run_binomial(methods=(Total(), Noisy()), replicates=3000, batch_size=2))
    counts = np.array([study.observed(i)["y"] for i in range(60)])
    np.testing.assert_array_equal(study.data["score"][0, 0, :60] < 0, counts > 4)


def test_an_unused_entry_of_the_truth_is_pointed_out():
    with pm.Model():
        pm.Normal("spare")
        pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0])
        options = {"priors": (), "methods": ["wald"], "replicates": 5, "progressbar": False}
        study = bc.coverage("mu", truth={"mu": 0, "spare": 1}, **options)
    assert "'spare' is not used" in study.summary()["note"][0]
