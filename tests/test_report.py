"""Reports and plots, from awkward results with hostile names."""

import shutil
import subprocess

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from markdown_it import MarkdownIt
from scipy import stats

import bayesconf as bc
from bayesconf import fusion
from bayesconf.report import escapes
from bayesconf.report.findings import of_study
from bayesconf.report.style import colours
from bayesconf.results.steps import StepDistribution, Steps

NAMES = ["<script>alert(1)</script>", "a_b%&", "$x$", "θ₁", r"_[\input{x}]|*`#~^"]


def posterior(law, focus="x"):
    curve = fusion.from_cdf(law)._curve
    fields = {"focus": focus, "name": "flat", "method": "importance sampling", "mcse": 0.001}
    return bc.Posterior(curve, mode=dict, joint=lambda *_: (xr.Dataset(), xr.Dataset()), **fields)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def awkward():
    focus = " ".join(NAMES)
    atom = fusion.from_cdf(stats.norm(-2.2), (0, np.inf), focus=focus)
    atom.diagnostics |= {"model": NAMES, "reason": NAMES[0]}
    pieces = Steps.from_curve([1, 2, 3], [0.0, 0.99, 0.5])
    outcomes = [
        atom,
        fusion.from_table(4, 14, 0, 15),
        StepDistribution(pieces, focus=focus, name="steps", method="steps"),
        posterior(stats.halfnorm(), focus),
        bc.ImproperPosteriorError("The posterior is improper in <b>$y$</b>."),
    ]
    return bc.Comparison(focus, dict(zip(NAMES, outcomes, strict=True)))


@pytest.fixture(scope="module")
def page(awkward, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fused = bc.fuse(bc.from_estimate([1, 2, 1.5, 1, 2], 1, name=NAMES))
    bc.write_report(path, [awkward, fused], notes=NAMES[0])
    return path


def test_the_page_explains_awkward_results(page):
    text = page.read_text("utf-8")
    assert "<script" not in text
    for words in ("single point 0", "Mass 0.986 at 0", "inf)", "[1, 1] and [3, 3]", "is improper"):
        assert words in text


def test_a_browser_shows_the_page_offline_and_without_errors(page):
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=browser).new_page(offline=True)
        requests, complaints = [], []
        tab.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            tab.on(event, lambda message: complaints.append(message))
        tab.set_viewport_size({"width": 375, "height": 700})
        tab.goto(page.as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.as_uri()]
        assert not complaints
        assert all(name in tab.inner_text("body") for name in NAMES)
        assert tab.evaluate("[...document.images].filter(i => i.naturalWidth > 0).length") == 9
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375


def test_markdown_of_a_loaded_result_keeps_names_as_text(awkward, tmp_path):
    awkward.save(tmp_path / "saved.nc")
    bc.load(tmp_path / "saved.nc").report(tmp_path / "my (1) report.md", null=1)
    tokens = (
        MarkdownIt("commonmark")
        .enable("table")
        .parse((tmp_path / "my (1) report.md").read_text("utf-8"))
    )
    inline = [child for token in tokens for child in token.children or ()]
    assert set(NAMES) <= {child.content for child in inline if child.type == "text"}
    assert not {child.type for child in inline} & {"html_inline", "code_inline", "link_open"}
    images = [child.attrs["src"] for child in inline if child.type == "image"]
    assert len(images) == 4
    assert all((tmp_path / image).is_file() for image in images)


def test_latex_compiles(awkward, tmp_path):
    assert escapes.latex("θ₁ $x$ a_b%&") == r"$\theta$\textsubscript{1} \$x\$ a\_b\%\&"
    if shutil.which("pdflatex") is None:
        pytest.skip("LaTeX is not installed")
    letters = "".join(map(chr, [*range(32, 0x180), *range(0x370, 0x400), 0x4E2D]))
    awkward.report(tmp_path / "a report.tex", notes=letters)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1500:]


def test_a_comparison_with_no_answers_still_reports(tmp_path):
    bc.Comparison("x", {"flat": bc.ImproperPosteriorError("Improper.")}).report(tmp_path / "a.md")
    assert "No answer from flat" in (tmp_path / "a.md").read_text()


def test_gaps_and_findings_follow_from_the_numbers():
    shifts = {"flat": 0.5, "jeffreys": 0.0, "reference": -0.1}
    found = {name: posterior(stats.norm(shift)) for name, shift in shifts.items()}
    both = bc.Comparison("x", found | {"auto": bc.from_estimate(0, 1)})
    expected = [1 - 2 * stats.norm.cdf(shift / 2) for shift in shifts.values()]
    assert list(both.gaps()["gap"]) == pytest.approx(expected, abs=1e-5)
    assert both.gaps()["at"][0] == pytest.approx(0.25, abs=0.01)
    for words in ("[-1.96, 1.96]", "jeffreys posterior agrees", "reference posterior is close"):
        assert words in both.finding()
    assert "0.20 more probability on higher values" in both.finding()
    assert both.finding().startswith("Bayes and the CD nearly agree only under the jeffreys and")
    widths = [line.get_linewidth() for line in both.plot().get_lines()[:4]]
    assert len(set(widths)) == 1
    twins = bc.Comparison("x", {"a": both["flat"], "b": both["flat"]}).plot().get_lines()
    assert twins[0].get_linewidth() > twins[1].get_linewidth()


def test_the_gap_at_an_atom_is_its_mass(awkward):
    assert awkward.gaps()["gap"][0] == pytest.approx(-stats.norm.cdf(2.2), abs=1e-5)


def test_a_study_says_which_to_trust(tmp_path):
    import pymc as pm

    def method(name, shift, se):
        return fusion.Fuse(lambda data: bc.from_estimate(data["y"] + shift, se), name=name)

    methods = [method("a", 0, 1), method("b", 0, 0.5), method("c", 0, 2), method("d", 0.5, 1.15)]
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0])
        study = bc.coverage(
            "mu", priors=(), methods=methods, replicates=8000, random_seed=1, widths=False
        )
    lead, _, *said = of_study(study)
    assert lead == "This study supports a and c."
    starts = [(sentence.split()[0], sentence.split(": ")[1][0]) for sentence in said]
    assert starts == [("Calibrated,", "a"), ("Safe,", "c"), ("Missing", "d"), ("Covering", "b")]
    few = bc.Study(study.data.isel(replicate=slice(60), procedure=[0]))
    assert of_study(few)[0] == "This study does not settle what to trust."
    study.report(tmp_path / "study.md")
    assert "8,000 replicates" in (tmp_path / "study.md").read_text()


@pytest.mark.parametrize(
    ("kind", "height"),
    [
        ("curve", lambda x: abs(1 - 2 * stats.norm.cdf(x, 1))),
        ("cdf", stats.norm(1).cdf),
        ("pdf", stats.norm(1).pdf),
        ("pvalue", lambda x: 2 * stats.norm.sf(abs(x - 1))),
        ("svalue", lambda x: -np.log2(2 * stats.norm.sf(abs(x - 1)))),
    ],
)
def test_each_kind_draws_its_function_and_marks(kind, height):
    _, ax = plt.subplots()
    found = bc.from_estimate(1, 1)
    assert found.plot(ax, kind=kind, null=0, counternull=True, region=(0, 2)) is ax
    null, curve, counternull = ax.get_lines()[:3]
    assert curve.get_ydata() == pytest.approx(height(curve.get_xdata()), abs=1e-4)
    assert (null.get_xdata()[0], counternull.get_xdata()[0]) == pytest.approx((0, 2))
    assert curve.get_label() == "normal: 68.3% in region"


def test_plots_keep_names_atoms_and_styles(awkward):
    with plt.style.context("dark_background"):
        assert colours(["auto"]) == {"auto": "#ffffff"}
    ax = awkward.plot(kind="cdf")
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [*NAMES[:2], NAMES[3]]
    assert ax.get_lines()[1].get_xydata() == pytest.approx(
        np.array([[0, 0], [0, stats.norm.cdf(2.2)]])
    )
    ax = bc.from_estimate(0, 1, name="_$a$").plot()
    assert ax.get_legend().get_texts()[0].get_text().strip("\u200b") == r"_\$a\$"


def test_every_built_in_procedure_has_its_own_colour():
    names = [*bc.methods.BY_NAME, "flat", "jeffreys", "reference", "declared", "mine", "yours"]
    palette = colours(names)
    assert len(set(palette.values())) == len(names)
    assert colours(["mine", "flat"]).items() <= palette.items()


def test_ratios_are_drawn_over_their_sources_on_a_log_axis():
    fused = bc.fuse(fusion.from_table([0, 3], [15, 20], [4, 6], [14, 21], name=["A", "B"]))
    assert fused.plot().get_xscale() == "log"
    labels = [label.get_text() for label in fused.plot(kind="forest").get_yticklabels()]
    assert labels == ["A", "B", "iiccff"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d, path: bc.write_report(path / "a.docx", d), "must end in"),
        (lambda d, path: bc.write_report(path / "no" / "a.html", d), "folder does not exist"),
        (lambda d, path: bc.write_report(path / "a.html"), "nothing to report"),
        (lambda d, path: bc.write_report(path / "a.html", d, coverage=d), "must hold studies"),
        (lambda d, path: bc.write_report(path / "a.html", d, null="0"), "finite number"),
        (lambda d, path: bc.write_report(path / "a.html", d, null={"y": 0}), "neither a focus"),
        (lambda d, path: d.plot(kind="violin"), "kind must be"),
        (lambda d, path: d.plot(region=(2, 1)), "lower < upper"),
        (lambda d, path: d.plot(null="zero"), "finite number"),
        (lambda d, path: d.transform("log"), "must be a function"),
        (lambda d, path: bc.Comparison("x", [d]), "name: distribution"),
        (lambda d, path: d.plot(xscale="log"), "positive focus"),
    ],
)
def test_bad_input(call, words, tmp_path):
    with pytest.raises(bc.BayesconfError, match=words):
        call(bc.from_estimate(-1, 1), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_long_study_is_condensed(tmp_path):
    import pymc as pm

    methods = [
        fusion.Fuse(lambda d, se=se: bc.from_estimate(d["y"], se), name=f"se {se}") for se in (1, 2)
    ]
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("mu"), observed=[1])
        design = {"mu": np.linspace(1, 3, 21)}
        study = bc.coverage(
            "mu", priors=(), methods=methods, design=design, exact=True, widths=False
        )
    study.report(tmp_path / "study.md")
    text, y = (tmp_path / "study.md").read_text(), np.arange(20)
    first, second = (stats.poisson(3).pmf(y[abs(y - 3) < 1.96 * se]).sum() for se in (1, 2))
    assert f"| 3 | {first:.4f} | {second:.4f} |" in text
    assert text.count("| se 1 |") == 2


def test_the_tallest_stem_is_in_view():
    found = bc.quantile_curve(np.arange(200.0), 0.1)
    assert found.plot(kind="pdf", xlim=(0, 199)).get_ylim()[1] > max(found.atoms.values())
