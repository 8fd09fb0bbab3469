"""Simulated studies: their measures, failures and seeds, against closed forms."""

import random
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from fixtures.studies import TRUTH, Student, assert_same, normal, run
from scipy import stats

import bayesconf as bc
from bayesconf.progress import expected_total

N, COUNT = 5, 4000
T = stats.t(N - 1)


@pytest.fixture(scope="module")
def study():
    methods = (Student(), "wald")
    return run(replicates=COUNT, methods=methods, priors=("jeffreys",), widths=True, null=[0, 1])


def assert_near(found, name, expected):
    assert abs(found[name] - expected) < 4 * found[f"{name}_mcse"]


def wald_coverage(level):
    return 2 * T.cdf(stats.norm.ppf((1 + level) / 2) * np.sqrt((N - 1) / N)) - 1


def test_coverage_at_any_level_matches_the_t_distribution(study):
    found = study.measures([0.5, 0.8, 0.99]).isel(scenario=0)
    for level in found["level"].values:
        assert_near(found.sel(level=level, procedure="student"), "coverage", level)
        assert_near(found.sel(level=level, procedure="student"), "truth_above", (1 - level) / 2)
        assert_near(found.sel(level=level, procedure="wald"), "coverage", wald_coverage(level))
    table = study.summary(0.8)
    assert list(table["procedure"]) == ["jeffreys", "student", "wald"]
    np.testing.assert_allclose(table[["coverage", "truth_below", "truth_above"]].sum(axis=1), 1)
    np.testing.assert_allclose(table["mcse"] ** 2, table.eval("coverage * (1 - coverage)") / COUNT)
    assert "coverage_min" not in table
    assert study.pit.dims == ("scenario", "procedure", "replicate")


def test_width_power_and_median_bias_match_closed_forms(study):
    found = study.measures().isel(scenario=0).sel(procedure="student")
    width = stats.chi(N - 1, scale=2 * T.ppf(0.975) * 2 / np.sqrt(N * (N - 1)))
    assert_near(found, "width", width.median())
    assert_near(found, "mean_width", width.mean())
    expected_error = 0.5 / np.sqrt(COUNT) / width.pdf(width.median())
    assert found["width_mcse"] == pytest.approx(expected_error, rel=0.3)
    shifted = stats.nct(N - 1, np.sqrt(N) / 2)
    assert_near(found.sel(null=0), "power", shifted.sf(T.ppf(0.975)) + shifted.cdf(T.ppf(0.025)))
    assert found["power"].sel(null=1) == pytest.approx(1 - found["coverage"].item())
    assert_near(found, "median_bias", 0)


def test_a_scale_estimated_by_maximum_likelihood_is_median_biased_downwards():
    found = run("sigma", methods=("profile",), replicates=2000).measures().squeeze()
    assert_near(found, "median_bias", stats.chi2(N - 1).sf(N) - 0.5)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        # A draw from the Wald CD is normal about the mean, with variance RSS / n^2.
        ("squared", 4 / N + 4 * (N - 1) / N**2),
        (lambda psi, truth: psi > truth, 0.5),
    ],
)
def test_confidence_risk(loss, expected):
    assert_near(run(methods=("wald",), loss=loss, replicates=2000).measures(), "risk", expected)


def test_absolute_loss_of_each_replicate_is_a_folded_normal_mean():
    study = run(methods=("wald",), loss="absolute", replicates=5)
    for i in range(5):
        y = study.observed(i)["y"]
        se = y.std() / np.sqrt(N)
        expected = stats.foldnorm.mean(abs(y.mean() - 1) / se, scale=se)
        assert study.data["loss"][0, 0, i] == pytest.approx(expected, rel=1e-3)


def test_uniformity_is_kolmogorovs_test(study):
    table = study.uniformity().set_index("procedure")
    expected = stats.kstest(study.pit.sel(procedure="student")[0], "uniform")
    assert table.loc["student", "distance"] == pytest.approx(expected.statistic)
    assert table.loc["student", "pvalue"] == pytest.approx(expected.pvalue)
    assert table.loc["wald", "pvalue"] < 1e-6 < 0.001 < expected.pvalue


def test_differences_are_paired(study):
    row = study.differences("student").set_index("procedure").loc["wald"]
    # Wald's interval lies inside Student's, so the difference is one binomial share.
    share = 0.95 - wald_coverage(0.95)
    assert row["mcse"] == pytest.approx(np.sqrt(share * (1 - share) / COUNT), rel=0.1)
    assert abs(row["difference"] + share) < 4 * row["mcse"]
    assert (study.differences("student", "mean_width")["difference"] < 0).all()
    with pytest.raises(bc.InputError, match="loss="):
        study.differences("student", "risk")
    with pytest.raises(bc.InputError, match="no procedure 'profile'"):
        study.differences("profile")


def test_weibull_quantile_tail_misses():
    with pm.Model() as model:
        shape, scale = pm.HalfFlat("shape"), pm.HalfFlat("scale")
        pm.Deterministic("q", pm.math.log(scale) + np.log(-np.log(0.9)) / shape)
        pm.Weibull("y", shape, scale, observed=np.arange(1.0, 9))
    count, methods = 10_000, ("wald", "profile", "rstar")
    truth = {"shape": 1.5, "scale": 2.0}
    table = run("q", model=model, truth=truth, methods=methods, replicates=count).summary()
    # From 40,000 replicates computed independently, and rounded to a tenth of a point.
    expected = np.array([[0.133, 0.001], [0.059, 0.016], [0.024, 0.028]])
    error = np.sqrt(expected * (1 - expected) * (1 / count + 1 / 40_000))
    assert (abs(table[["truth_below", "truth_above"]] - expected) < 3.5 * error + 5e-4).all().all()
    assert not table["failed"].any()


def test_replicates_depend_on_nothing_but_the_seed(study):
    before = np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    for batch_size in (7, 333):
        other = run(replicates=400, batch_size=batch_size)
        xr.testing.assert_equal(other.pit[:, 0], study.pit.sel(procedure="student")[:, :400])
    other = run(replicates=300, batch_size=64, priors=("jeffreys",), methods=())
    np.testing.assert_allclose(other.pit[:, 0], study.pit[:, 0, :300], atol=1e-7)
    assert len(np.unique(study.pit[0, 1])) == COUNT
    unseeded = run(random_seed=None)
    assert_same(unseeded, run(random_seed=unseeded.seed))
    assert not np.isin(unseeded.pit, run(random_seed=None).pit).any()
    np.testing.assert_array_equal(np.random.get_state()[1], before[0])  # noqa: NPY002
    assert random.getstate() == before[1]


@dataclass(frozen=True)
class Fussy(Student):
    """Raises for some data sets, and marks or drops others."""

    name: str = "fussy"

    def fit(self, sample):
        y = sample.observed["y"]
        if (y[:, 0] > 4).any():
            raise bc.ImproperPosteriorError("Too large.")
        fitted = super().fit(sample)
        fitted.status = np.where(y[:, 1] > 4, bc.Status.NOT_CONVERGED, bc.Status.OK)
        return fitted


class Never(bc.methods.Method):
    name = "never"

    def fit(self, sample):
        raise bc.NotApplicableError("Not for this model.")


def test_failures_are_counted_by_cause_and_bound_the_coverage():
    study = run(methods=(Fussy(), Student(), Never()), replicates=200)
    y = np.array([study.observed(i)["y"] for i in range(200)])
    counts, table = study.failures().iloc[0], study.summary()
    assert counts["improper"] == (y[:, 0] > 4).sum() > 0
    assert counts["not_converged"] == ((y[:, 0] <= 4) & (y[:, 1] > 4)).sum() > 0
    fussy, student, never = (row for _, row in table.iterrows())
    assert fussy["failed"] == counts["improper"] + counts["not_converged"]
    assert fussy["coverage_min"] <= student["coverage"] <= fussy["coverage_max"]
    assert fussy["coverage_max"] - fussy["coverage_min"] == pytest.approx(fussy["failed"] / 200)
    assert f"{counts['improper']} improper" in fussy["note"]
    assert (never["method"], never["note"]) == ("refused", "Not for this model.")
    assert np.isnan(never["coverage"])
    assert_same(study, run(methods=(Fussy(), Student(), Never()), replicates=200, batch_size=9))


def test_a_replicate_replays_as_an_analysis(study):
    both = study.replay(1234)
    y = study.observed(1234)["y"]
    expected = stats.ttest_1samp(y, 0).confidence_interval()
    np.testing.assert_allclose(both["student"].interval(), expected, rtol=1e-6)
    for name, tolerance in (("wald", 1e-6), ("jeffreys", 0.03)):
        pit = study.pit.sel(procedure=name)[0, 1234].item()
        assert both[name].cdf(1.0) == pytest.approx(pit, abs=tolerance)
    with pytest.raises(bc.InputError, match="last is 0"):
        study.replay(0, scenario=1)


def test_running_to_a_target_error_equals_one_run_of_that_length():
    study = run(replicates=100, target_mcse=0.005)
    count = study.data.sizes["replicate"]
    assert study.summary()["mcse"].max() <= 0.005
    assert count < 5000
    assert_same(study, run(replicates=count))


@dataclass(frozen=True)
class Costly(Student):
    batch = 16
    width_limit = 40


def test_a_width_limit_is_kept_and_stated():
    study = run(methods=(Costly(),), replicates=100, widths=[0.8])
    assert study.data["lower"].notnull().squeeze().values.tolist() == [True] * 40 + [False] * 60
    assert "40 first replicates" in study.summary(0.8)["note"][0]
    assert np.isnan(study.summary(0.95)["width"][0])


def test_a_truth_on_an_atom_is_covered_by_every_set_that_reaches_it():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfFlat("mu"), 1, observed=0.5)
    options = {"methods": ("profile",), "priors": ("flat",), "widths": True, "null": [0, -1]}
    study = run(model=model, truth={"mu": 0}, replicates=2000, **options)
    found = study.measures().isel(scenario=0)
    assert_near(found.sel(procedure="profile"), "coverage", 0.975)
    assert found["truth_above"].max() == found["coverage"].sel(procedure="flat") == 0
    assert (found["power"].sel(null=-1) == 1).all()
    lower = study.data["lower"].sel(procedure="profile", level=0.95)
    assert (lower == 0).mean() == found["coverage"].sel(procedure="profile")


def test_sets_in_several_pieces_cover_through_any_piece():
    with pm.Model() as model:
        pair = pm.Flat("pair", shape=2)
        pm.Deterministic("ratio", pair[0] / pair[1])
        pm.Normal("y", pair, 1, observed=[4, 0.5])
    options = {"truth": {"pair": [4, 0.3]}, "methods": ("profile",), "widths": [0.95]}
    study = run("ratio", model=model, replicates=1000, **options)
    row = study.summary().iloc[0]
    # Fieller's set is exact.
    assert abs(row["coverage"] - 0.95) < 4 * row["mcse"]
    assert row["failed"] == 0
    assert row["width"] == np.inf
    assert "several pieces" in row["note"]
    assert study.data["upper"].isnull().mean() < 0.01
    a, b = study.observed(2)["y"]
    critical = stats.chi2.ppf(0.95, 1)
    ends = np.roots([b**2 - critical, -2 * a * b, a**2 - critical])
    assert study.data["lower"][0, 0, 2].item() == pytest.approx(ends.max(), rel=1e-4)


def test_no_width_is_given_when_many_ends_are_lost():
    study = run(widths=[0.95], replicates=100)
    study.data["upper"][0, 0, :20] = np.nan
    row = study.summary().iloc[0]
    assert np.isnan(row["width"])
    assert "20% of intervals" in row["note"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"mu": 1}}, "no entry for 'sigma'"),
        ({"truth": TRUTH | {"sd": 1}}, "'sd', which is not a parameter"),
        ({"truth": [TRUTH, TRUTH | {"mu": [1, 2]}]}, r"truth\[1\]\['mu'\] has shape \(2,\)"),
        ({"truth": TRUTH | {"sigma": -1}}, "outside the support"),
        ({"truth": 1.0}, "must be a dict"),
        ({"truth": []}, "empty list"),
        ({"replicates": 0}, "replicates must be"),
        ({"replicates": 10**9}, "above the limit"),
        ({"replicates": 10**8, "widths": True, "priors": ("flat",)}, "GB"),
        ({"widths": [95]}, "between 0 and 1"),
        ({"null": "zero"}, "null must be"),
        ({"loss": "quadratic"}, "loss must be"),
        ({"target_mcse": 0}, "target_mcse must"),
        ({"workers": 0}, "workers must be"),
        ({"client": "local"}, "Client"),
        ({"exact": True}, "must be discrete"),
    ],
)
def test_bad_arguments_get_one_clear_error(options, message):
    with pytest.raises(bc.InputError, match=message):
        run(**options)


def test_the_default_truth_is_the_estimate():
    with normal():
        study = run(model=None, truth=None, replicates=5)
    expected = {"mu": 0.5, "sigma": np.linspace(-1, 2, 5).std()}
    assert study.provenance["truths"] == [pytest.approx(expected)]


def test_progress_goes_to_standard_error_with_the_expected_time(capsys):
    run(progressbar=True)
    captured = capsys.readouterr()
    assert "500/500" in captured.err
    assert not captured.out
    assert expected_total(elapsed=15, working=5, done=10, total=730) == "of about 0:06:15"


def test_the_ends_for_a_ratio_are_fiellers_even_when_far_or_infinite():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Deterministic("ratio", a / b)
        pm.Normal("y", pm.math.stack([a, b]), 1, observed=[4.0, 2.0])
    options = {"methods": ["profile"], "widths": [0.95], "replicates": 150}
    study = run("ratio", model=model, truth={"a": 4, "b": 2}, **options)
    y, x = np.array([study.observed(i)["y"] for i in range(150)]).T
    square = stats.norm.ppf(0.975) ** 2
    half = np.sqrt(np.maximum(square * (x**2 + y**2 - square), 0))
    lower, upper = (x * y + np.array([[-1], [1]]) * half) / (x**2 - square)
    # Of a set in two pieces, the one around the estimate is kept.
    lower[(x**2 < square) & (lower > y / x) | (half == 0)] = -np.inf
    upper[(x**2 < square) & (upper < y / x) | (half == 0)] = np.inf
    assert np.isinf(upper).sum() > 30
    np.testing.assert_allclose(study.data["lower"].squeeze(), lower, rtol=2e-3)
    np.testing.assert_allclose(study.data["upper"].squeeze(), upper, rtol=2e-3)
