"""The plots of a study show its numbers."""

import numpy as np
import pytest
from fixtures.studies import Student, run
from matplotlib.figure import Figure

import bayesconf as bc
from bayesconf.report.study_plots import uniform_band

NAME = r"_$\oops$ <b>"


@pytest.fixture(scope="module")
def study():
    design = {"mu": [2, 0, 1], "sigma": [1, 2]}
    return run(methods=(Student(NAME), "wald"), design=design, widths=True, replicates=200)


def draw(study, kind, **options):
    ax = Figure().subplots()
    assert study.plot(kind, ax=ax, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("kind", [None, "levels", "uniformity", "widths"])
def test_names_stay_text(study, kind):
    label = draw(study, kind).get_legend().get_texts()[0].get_text()
    assert label.startswith(NAME.replace("$", r"\$"))


def test_coverage_against_the_level_and_a_factor(study):
    table = study.summary().query("procedure == 'wald' and sigma == 2").sort_values("mu")
    ax = draw(study, "coverage", x="mu", where={"sigma": 2}, procedures=["wald"])
    np.testing.assert_allclose(ax.lines[0].get_xydata(), table[["mu", "coverage"]])
    assert len(draw(study, "coverage", x="truth").get_legend().get_texts()) == 4
    line = draw(study, "levels", scenario=1, procedures=["wald"]).lines[0]
    assert np.interp(0.95, *line.get_data()) == pytest.approx(table["coverage"].iloc[-1])


def test_the_zip_changes_colour_at_the_coverage(study):
    covers, misses = draw(study, "zip", procedure="wald").collections
    coverage = 100 * study.summary()["coverage"][1]
    assert covers.get_segments()[-1][0, 1] == pytest.approx(coverage, abs=0.2)
    assert misses.get_segments()[0][0, 1] == pytest.approx(coverage, abs=0.2)


def test_the_band_is_simultaneous():
    points = np.linspace(0, 1, 201)[1:-1]
    low, high = uniform_band(300, points, 0.95)
    ecdf = (np.random.default_rng(1).random((1500, 300, 1)) <= points).mean(axis=1)
    assert ((ecdf >= low) & (ecdf <= high)).all(axis=1).mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pie", {}, "kind must be"),
        ("zip", {"ci_prob": 0.5}, r"widths=\[0.5\]"),
        ("coverage", {"x": "n"}, "not one of"),
        ("coverage", {"measure": "risk"}, "no measure"),
        ("coverage", {"where": {"mu": 9}}, "No scenario"),
        ("levels", {"procedures": ["flat"]}, "no procedure"),
    ],
)
def test_bad_options_get_one_clear_error(study, kind, options, message):
    with pytest.raises(bc.BayesconfError, match=message):
        draw(study, kind, **options)
