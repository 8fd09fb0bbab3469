"""What the gallery's scripts share: their options, and how they finish.

Each script uses only the public interface, writes an HTML report and prints its finding. `--small`
runs fewer replicates and procedures, to check that the script works; its numbers are rough.
"""

import argparse
import textwrap
from pathlib import Path

import bayesconf as bc


class Entry:
    """One run of a script. The first line of the script's docstring is the report's title."""

    def __init__(self, file, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--small", action="store_true", help="run at a small size")
        parser.add_argument("--output", type=Path, default=Path(__file__).parent / "output")
        arguments = parser.parse_args()
        arguments.output.mkdir(parents=True, exist_ok=True)
        self.is_small = arguments.small
        self.path = arguments.output / f"{Path(file).stem}.html"
        title, *paragraphs = description.split("\n\n")
        self.title, self.notes = title.rstrip("."), [" ".join(p.split()) for p in paragraphs]
        #: Arguments for every model call.
        self.options = {"random_seed": 1, "progressbar": not self.is_small}

    def pick(self, full, small):
        return small if self.is_small else full

    def procedures(self, *methods, quick="profile"):
        """The default priors beside these methods; when small, only the quick method."""
        chosen = {"priors": (), "methods": [quick]}
        return self.options | self.pick({"methods": methods}, chosen)

    def finish(self, finding, comparisons=(), coverage=(), data=None, **options):
        """Write the report and print the finding. `data` is a bundled table, to be credited."""
        credit = [] if data is None else [f"Data: {data.attrs['credit']}"]
        notes = [*self.notes, *credit, finding]
        bc.write_report(self.path, comparisons, coverage, title=self.title, notes=notes, **options)
        print(f"{textwrap.fill(finding, 96)}\nWrote {self.path}")


def interval(distribution, level=0.95):
    text = " and ".join(f"[{low:.4g}, {high:.4g}]" for low, high in distribution.region(level))
    return text.replace("[-inf", "(-inf").replace("inf]", "inf)")


def coverages(study, scenario=0, level=0.95):
    """Each procedure's coverage in one scenario, counted from the end if negative, in words."""
    rows = study.summary(level).dropna(subset="coverage")
    rows = rows[rows["scenario"] == scenario % study.data.sizes["scenario"]]
    return ", ".join(f"{row.procedure} {row.coverage:.1%}" for row in rows.itertuples())
