"""Joint regions, against closed-form deviances and Scheffé's ellipse."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayesconf as bc

X = np.arange(20.0, 28.0)
Y = np.array([4.1, 5.6, 3.2, 7.9, 5.0, 6.3, 8.8, 7.1])
DESIGN = np.column_stack([np.ones(8), X])


def line():
    with pm.Model() as model:
        pm.Normal("y", DESIGN @ pm.Flat("b", shape=2), pm.HalfFlat("sigma"), observed=Y)
    return model


def test_a_line_gives_the_f_ellipse(tmp_path):
    both = bc.compare(
        ("b[0]", "b[1]"),
        priors=["jeffreys"],
        methods=["auto", "profile", "rstar"],
        model=line(),
        random_seed=1,
    )
    best, (squares,) = np.linalg.lstsq(DESIGN, Y)[:2]
    covariance = squares / 6 * np.linalg.inv(DESIGN.T @ DESIGN)
    points = np.random.default_rng(0).multivariate_normal(best, 3 * covariance, 200)
    rise = (((points - best) @ DESIGN.T) ** 2).sum(axis=1) / squares
    assert both["profile"].curve(*points.T) == pytest.approx(
        stats.chi2.cdf(8 * np.log1p(rise), 2), abs=5e-4
    )
    assert both["auto"].curve(*points.T) == pytest.approx(stats.f.cdf(3 * rise, 2, 6), abs=0.012)
    assert both["jeffreys"].curve(*points.T) == pytest.approx(
        stats.f.cdf(4 * rise, 2, 8), abs=0.015
    )
    radius = np.sqrt(6 * np.expm1(stats.chi2.ppf(0.95, 2) / 8))
    box = best[:, None] + radius * np.sqrt(np.diag(covariance))[:, None] * [-1, 1]
    assert both["profile"].extent() == pytest.approx(box, rel=1e-3)
    area = np.pi * radius**2 * np.sqrt(np.linalg.det(covariance))
    assert both.summary()["area"][2] == pytest.approx(area, rel=1e-3)
    assert "pair of foci" in both.refused["rstar"]

    both.save(tmp_path / "b.nc")
    both["auto"].save(tmp_path / "auto.nc")
    assert repr(bc.load(tmp_path / "b.nc")) == repr(both)
    assert bc.load(tmp_path / "auto.nc").contains(*best)
    styles = {drawn.get_label(): drawn.get_linestyle() for drawn in both.plot().get_lines()}
    assert (styles["jeffreys"], styles["auto"]) == ("--", "-")
    both.report(tmp_path / "b.html")
    assert "b[1] from" in (tmp_path / "b.html").read_text("utf-8")
    bc.write_report(tmp_path / "auto.md", bc.load(tmp_path / "auto.nc"))
    assert "95% regions" in (tmp_path / "auto.md").read_text("utf-8")


def test_curved_and_dependent_foci():
    with pm.Model():
        mu, sigma = pm.Flat("mu"), pm.HalfFlat("sigma")
        pm.Normal("y", mu, sigma, observed=Y)
        found = bc.confidence((sigma / mu, mu + 2 * sigma), method="profile")
        with pytest.raises(bc.InputError, match="function of the other"):
            bc.confidence((mu, 2 * mu), method="profile")
    m, s = np.meshgrid(np.linspace(4.5, 7.5, 7), np.linspace(1.1, 3.5, 7))
    loglik = stats.norm.logpdf(Y, m[..., None], s[..., None]).sum(-1)
    deviance = 2 * (stats.norm.logpdf(Y, Y.mean(), Y.std()).sum() - loglik)
    assert found.curve(s / m, m + 2 * s) == pytest.approx(stats.chi2.cdf(deviance, 2), abs=0.002)


def test_joint_coverage():
    study = bc.coverage(
        ("b[0]", "b[1]"),
        priors=["jeffreys"],
        methods=["auto", "profile"],
        model=line(),
        replicates=600,
        random_seed=1,
    )
    rises = np.array(
        [stats.f.ppf(0.95, 2, 8) / 4, stats.f.ppf(0.95, 2, 6) / 3, np.expm1(5.9915 / 8)]
    )
    summary = study.summary()
    assert (abs(summary["coverage"] - stats.f.cdf(3 * rises, 2, 6)) < 3 * summary["mcse"]).all()
    with pytest.raises(bc.InputError, match="one focus"):
        bc.coverage(("b[0]", "b[1]"), model=line(), null=0)
