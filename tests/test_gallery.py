"""Every script of the gallery runs at its small size."""

import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "comparisons"
SCRIPTS = sorted(p for p in FOLDER.glob("*.py") if "from gallery import" in p.read_text("utf-8"))


@pytest.mark.filterwarnings("ignore:The support of .* depends on the parameters")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script_writes_its_report_and_prints_its_finding(script, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", [script.name, "--small", "--output", str(tmp_path)])
    runpy.run_path(str(script), run_name="__main__")
    finding, _ = capsys.readouterr().out.rsplit("\nWrote ", 1)
    assert "nan" not in finding.replace("%", " ").split()
    assert any(character.isdigit() for character in finding)
    assert "<img" in (tmp_path / f"{script.stem}.html").read_text("utf-8")
