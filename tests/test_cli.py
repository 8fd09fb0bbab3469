import subprocess
import sys
import warnings

import pytest

import bayesconf as bc
from bayesconf import cli, data

MODEL = """
import pymc as pm
import bayesconf as bc

with pm.Model() as model:
    pm.Normal("y", pm.Flat("mu"), 1, observed=[0.0])
mine = bc.fusion.Fuse(lambda data: bc.from_estimate(data["y"], 1))

if __name__ == "__main__":
    raise SystemExit("This part must not run.")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder with a model; give its exit code and its output."""
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "broken.py").write_text("x = 1\n1 / 0\n")
    (tmp_path / "empty.py").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["bayesconf", *line.split()])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr().out

    return run


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesconf", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("compare", "coverage", "demo", "report"))
    assert "numpy" not in done.stderr


def test_compare_and_study_then_report_from_the_saved_files(run, tmp_path):
    shared = "model.py --focus mu --prior none --method wald,mine --seed 1 -q"
    code, printed = run(f"compare {shared} -o both.nc")
    assert (code, "[-1.96, 1.96]" in printed) == (0, True)
    study = f"coverage {shared} --truth mu=2.5 --replicates 300 --checkpoint blocks -o study.nc"
    assert run(study)[0] == 0
    saved = bc.load("study.nc").summary()
    assert list(saved["procedure"]) == ["wald", "fused"]
    assert list(saved["truth"]) == [2.5, 2.5]
    assert any((tmp_path / "blocks").iterdir())
    assert run("report both.nc study.nc --null 1") == (0, "Wrote both.html\n")
    page = (tmp_path / "both.html").read_text("utf-8")
    assert "Tail probabilities at 1" in page
    assert "300 replicates" in page


def test_the_demo_credits_its_data_and_measures_coverage(run):
    code, printed = run("demo --replicates 50 -q")
    assert code == 0
    assert all(words in printed for words in ("Proschan", "jeffreys", "in 50 replicates"))


def test_every_demo_and_data_set_loads():
    from bayesconf.demos import DEMOS

    assert all(demo.focus in demo.model().named_vars for demo in DEMOS)
    assert all(data.load(name).notna().all(axis=None) for name in data.CREDITS)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compare model.py", "Missing option '--focus'"),
        ("compare model.py -f mu --null nan", "finite"),
        ("demo --replicates 0", "--replicates"),
        ("frob", "No such command"),
        ("demo nothing", "Choose from aircondit"),
        ("compare missing.py -f mu", "no file 'missing.py'"),
        ("compare broken.py -f mu", "broken.py, line 2: ZeroDivisionError"),
        ("compare empty.py -f mu", "defines no model"),
        ("compare model.py -f mu --model other", "no PyMC model named 'other'"),
        ("compare model.py -f nu", "'nu'"),
        ("compare model.py -f mu --method walt", "Did you mean 'wald'"),
        ("compare model.py -f mu -o a.pdf", "must end in"),
        ("compare model.py -f mu -f nu -o a.nc", "can hold one result"),
        ("compare model.py -f mu --level 95", "between 0 and 1"),
        ("coverage model.py -f mu --truth mu", "NAME=VALUE"),
        ("coverage model.py -f mu --truth mu=one", "cannot read 'one'"),
        ("report model.py", "not a result"),
    ],
)
def test_errors_are_one_line(run, line, words):
    message, _ = run(line)
    assert message.startswith("Error: ")
    assert words in message
    assert "\n" not in message


CENSORED = """
import numpy as np
import pymc as pm

y, times = np.array([1.2, 0.7, 2.5, 4, 4]), np.full(5, 4.0)
with pm.Model() as model:
    law = pm.Exponential.dist(pm.HalfFlat("rate"))
    pm.Censored("y", law, None, np.where(y < 4, np.inf, y), observed=y)
"""


def test_censoring_times_come_from_the_file(run, tmp_path):
    (tmp_path / "censored.py").write_text(CENSORED)
    shared = "censored.py -f rate --prior none --method profile -q --censoring times"
    assert run(f"coverage {shared} --replicates 20 --no-widths -o study.nc")[0] == 0
    assert bc.load("study.nc").provenance["settings"]["censoring"] == [4.0] * 5
