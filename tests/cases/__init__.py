"""Reference cases: public data, with values computed independently in R, SciPy and mpmath.

``expected.json`` holds each case's data credit, and how each value was computed.
"""

import json
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
CASES = json.loads((HERE / "expected.json").read_text(encoding="utf-8"))["cases"]


def table(name):
    """The columns of a data file, as arrays."""
    frame = pd.read_csv(HERE / "data" / f"{name}.csv")
    return {column: frame[column].to_numpy().copy() for column in frame}


def checks(case, *methods):
    return [check for check in CASES[case]["checks"] if check["method"] in methods]
