"""Saving and loading."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from fixtures.studies import assert_same, binomial, normal, run
from scipy import stats

import bayesconf as bc
from bayesconf.results.curve import Curve
from bayesconf.results.scale import Scale
from bayesconf.results.steps import StepDistribution, Steps

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def again(tmp_path):
    def round_trip(result):
        result.save(tmp_path / "result.nc")
        return bc.load(tmp_path / "result.nc")

    return round_trip


@pytest.fixture(scope="module")
def both():
    return bc.compare("p", model=binomial(), priors=("flat",), methods=("profile",), random_seed=1)


def made_up(score, scale=Scale(), **fields):  # noqa: B008
    curve = Curve.scan(lambda t: score(scale.from_line(t)), scale, np.sinh(np.arange(-24, 25) / 3))
    return bc.Distribution(curve, focus="θ₁/<b>", name="made up", method="formula", **fields)


def test_a_comparison_comes_back_whole(both, again):
    loaded, x = again(again(both)), np.linspace(0.01, 0.99, 50)
    pd.testing.assert_frame_equal(loaded.summary(), both.summary(), atol=1e-5)
    for name, original in both.items():
        assert type(loaded[name]) is type(original)
        np.testing.assert_allclose(loaded[name].cdf(x), original.cdf(x), atol=1e-4)
        np.testing.assert_allclose(loaded[name].pdf(x), original.pdf(x), atol=0.02)
        np.testing.assert_equal(loaded[name].diagnostics, original.diagnostics)
    assert loaded.provenance["versions"]["pymc"] == pm.__version__


def test_a_loaded_posterior_has_its_mode_and_joint_draws(both, again):
    loaded = again(both["flat"])
    assert loaded.mode() == pytest.approx({"p": 0.3})
    tree = loaded.to_datatree(draws=500, chains=2, random_seed=1)
    assert tree.posterior["p"].shape == (2, 500)
    assert stats.kstest(tree.posterior["p"].values.ravel(), stats.beta(4, 8).cdf).pvalue > 0.001
    assert tree.observed_data["y"] == 3
    with pytest.warns(bc.BayesconfWarning, match="4,000 joint draws"):
        loaded.to_datatree(draws=2000)


def test_a_transformed_posterior_is_still_a_posterior(both, again):
    logs = bc.Comparison("log p", {name: d.transform(np.log, "t") for name, d in both.items()})
    assert logs.gaps()["gap"][0] == pytest.approx(both.gaps()["gap"][0], abs=1e-4)
    draws = again(logs["flat"]).to_datatree(random_seed=1).posterior
    assert draws["t"].values == pytest.approx(np.log(draws["p"].values))


def test_labels_and_awkward_names_survive(again):
    with pm.Model(coords={"arm & dose": ["θ₁", "b%2F"], "pair": [1, "two"]}) as model:
        beta = pm.Flat("β.x %", dims="arm & dose")
        pm.Normal("<y>", beta, 1, observed=[1.0, 2.0], dims="pair")
    live = bc.posterior("β.x %[θ₁]", prior="flat", model=model, random_seed=1)
    loaded = again(live)
    draws = loaded.to_datatree().posterior
    assert set(draws) == set(live.to_datatree().posterior)
    assert draws["β.x %"].sel({"arm & dose": "b%2F"}).mean() == pytest.approx(2, abs=0.1)
    np.testing.assert_allclose(loaded.mode()["β.x %"], [1, 2], atol=1e-6)


def test_atoms_pieces_refusals_and_diagnostics_survive(again):
    extra = {1.5: (np.inf, None), "a": np.arange(4).reshape(2, 2), "b": pd.DataFrame({"x": [1.0]})}
    outcomes = {
        "atom": made_up(lambda x: x + 1, Scale(0.0, np.inf), diagnostics=extra),
        "ratio": made_up(lambda x: (0.5 * x - 4) / np.sqrt(1 + x**2), estimate=8.0),
        "flat": bc.ImproperPosteriorError("It is improper."),
    }
    loaded = again(bc.Comparison("θ₁/<b>", outcomes))
    assert loaded["atom"].atoms == pytest.approx({0.0: stats.norm.cdf(1)})
    assert loaded["atom"].diagnostics[1.5] == (np.inf, None)
    np.testing.assert_array_equal(loaded["atom"].diagnostics["a"], extra["a"], strict=True)
    pd.testing.assert_frame_equal(loaded["atom"].diagnostics["b"], extra["b"])
    assert not loaded["ratio"].has_cdf
    np.testing.assert_allclose(loaded["ratio"].region(), outcomes["ratio"].region(), rtol=1e-5)
    with pytest.raises(bc.ImproperPosteriorError, match="It is improper"):
        loaded["flat"]


def test_step_functions_come_back_exactly(again):
    fields = {"focus": "k", "name": "made up", "method": "table"}
    masses = again(StepDistribution(Steps.from_masses([1, 2, 5], [1, 2, 1]), **fields))
    assert masses.atoms == pytest.approx({1: 0.25, 2: 0.5, 5: 0.25})
    gaps = again(StepDistribution(Steps.from_curve([1, 2, 3], [0.1, 0.99, 0.5]), **fields))
    assert (gaps.region(0.9), gaps.has_cdf) == ([(1, 1), (3, 3)], False)


def test_a_fusion_keeps_its_sources(again):
    loaded = again(again(bc.fuse([bc.from_estimate(0, 1), bc.from_estimate(1, 1)])))
    assert loaded.interval() == pytest.approx(stats.norm.interval(0.95, 0.5, np.sqrt(0.5)))
    assert [source.median() for source in loaded.sources.values()] == pytest.approx(
        [0, 1], abs=1e-6
    )


def test_a_loaded_study_writes_its_report(tmp_path):
    bc.load(FIXTURES / "study.nc").report(tmp_path / "study.md")
    assert "0.8412" in (tmp_path / "study.md").read_text(encoding="utf-8")


def test_a_study_comes_back_whole(again, tmp_path):
    design = {"n": [5], "a/b": ["<x>", "θ"]}
    options = {"widths": True, "null": 0, "loss": "absolute", "random_seed": 2**63 - 1}
    study = run(model=lambda n, **_: normal(n), design=design, replicates=20, **options)
    loaded = again(again(study))
    assert_same(loaded, study)
    pd.testing.assert_frame_equal(loaded.summary(), study.summary())
    assert (loaded.seed, loaded.provenance) == (2**63 - 1, study.provenance)
    with pytest.raises(bc.UndefinedError, match=f"random_seed={study.seed}"):
        loaded.replay(0)
    plain = xr.load_dataset(tmp_path / "result.nc", group="data0")
    np.testing.assert_array_equal(plain["score"], study.data["score"])


def test_files_of_format_1_still_open_and_need_neither_pymc_nor_jax():
    """The files hold 3 successes in 10 trials, and an exact study at p = 0.18."""
    script = (
        "import sys, json, bayesconf as bc\n"
        "one, both, study = (bc.load(path) for path in sys.argv[1:])\n"
        "repr(one), repr(both), repr(study), both['flat'].mode()\n"
        "assert not {'pymc', 'jax'} & set(sys.modules)\n"
        "print(json.dumps([one.cdf(0.5), both['flat'].cdf(0.5), study.summary().coverage[0]]))"
    )
    paths = [FIXTURES / f"{kind}.nc" for kind in ("distribution", "comparison", "study")]
    output = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    deviance = 2 * (stats.binom.logpmf(3, 10, 0.3) - stats.binom.logpmf(3, 10, 0.5))
    profile, flat, coverage = json.loads(output.stdout)
    assert profile == pytest.approx(stats.norm.cdf(np.sqrt(deviance)), abs=1e-5)
    assert flat == pytest.approx(stats.beta.cdf(0.5, 4, 8), abs=0.002)
    assert coverage == pytest.approx(0.84123, abs=1e-5)


def test_other_files_are_refused_clearly(tmp_path):
    path, whole = tmp_path / "x.nc", (FIXTURES / "distribution.nc").read_bytes()
    with pytest.raises(bc.BayesconfError, match="cannot be read"):
        bc.load(path)
    for content in (b"", b"some text", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(bc.InputError, match="not a result saved by bayesconf"):
            bc.load(path)
    root = xr.load_dataset(FIXTURES / "distribution.nc").drop_encoding()
    root.assign_attrs(bayesconf_format=99).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(bc.InputError, match="format 99"):
        bc.load(path)
    record = json.dumps({"kind": "object", "content": ["this", "Zen", {}]}).encode()
    foreign = root.drop_vars("record").assign(record=("byte", np.frombuffer(record, np.uint8)))
    for data in (xr.Dataset({"x": 1}), foreign):
        data.to_netcdf(path, engine="h5netcdf")
        with pytest.raises(bc.InputError, match="not a result saved by bayesconf"):
            bc.load(path)
    assert "this" not in sys.modules


def test_a_failed_save_leaves_the_old_file(both, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "kept.nc"
    path.write_text("old")
    with pytest.raises(bc.BayesconfError, match="cannot be written"):
        both.save(tmp_path / "absent" / "x.nc")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(bc.BayesconfError, match="No space left"):
        both.save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
