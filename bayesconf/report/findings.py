"""What the numbers say, in plain words."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesconf.report.tables import effort, percent, region_text
from bayesconf.results.comparison import Comparison, single_point
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.study import Study

#: Gaps between two CDFs up to which they are said to agree, and to be close.
AGREE, CLOSE = 0.01, 0.05
#: A procedure's errors count once they exceed this share of their nominal rate, and chance.
SLACK = 0.2


def _joined(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def _answer(name: str, found: Distribution, level: float) -> str:
    kind = "posterior" if isinstance(found, Posterior) else "CD" if found.has_cdf else "curve"
    how = f" ({found.method})" if found.method != name and kind != "posterior" else ""
    pieces, start = found.region(level), f"The {name} {kind}{how}"
    if len(pieces) > 1:
        shape = f"a {percent(level)} set in {len(pieces)} pieces, {region_text(found, level)}"
    else:
        shape = f"the {percent(level)} interval {region_text(found, level)}"
    for at, mass in found.atoms.items():
        if at in found.support() and mass >= 0.005:
            shape += f", with a mass of {mass:.3f} at {at:g}"
    return f"{start} gives {shape}."


def _kinds(comparison: Comparison, cd: str) -> dict[str, pd.DataFrame]:
    """The gaps from one CD, grouped by what they show, from the smallest to the largest."""
    gaps = comparison.gaps()
    gaps = gaps[gaps["cd"] == cd]
    size = gaps["gap"].abs()
    tests = [(size > CLOSE) & (gaps["gap"] < 0), size > CLOSE, size > AGREE + 2 * gaps["mcse"]]
    kind = np.select(tests, ["higher", "lower", "close"], "agree")
    return {k: gaps[kind == k] for k in ("agree", "close", "higher", "lower") if k in kind}


def _agreement(kind: str, gaps: pd.DataFrame) -> str:
    many, sizes = len(gaps) > 1, gaps["gap"].abs()
    subject = f"The {_joined(gaps['posterior'])} posterior{'s' * many}"
    if kind in ("higher", "lower"):
        amounts = [f"{size:.2f}" for size in sizes]
        return (
            f"{subject} put{'s' * (not many)} up to "
            f"{_joined(amounts if len(set(amounts)) > 1 else amounts[:1])} more probability on "
            f"{kind} values than the CD does."
        )
    verbs = {"agree": ("agrees with", "agree with"), "close": ("is close to", "are close to")}
    return (
        f"{subject} {verbs[kind][many]} the CD: no probability differs by more than "
        f"{np.ceil(1000 * sizes.max()) / 1000:.3f}."
    )


def _cds(comparison: Comparison) -> list[str]:
    return [name for name, found in comparison.items() if not isinstance(found, Posterior)]


def headline(comparison: Comparison) -> str:
    """Whether the posteriors agree with the first CD; empty unless there are both."""
    cds = _cds(comparison)
    if len(cds) in (0, len(comparison)):
        return ""
    if not comparison[cds[0]].has_cdf:
        return "Bayes and the confidence curve give different kinds of answer."
    kinds = _kinds(comparison, cds[0])
    near = [name for k in ("agree", "close") if k in kinds for name in kinds[k]["posterior"]]
    verb = "nearly agree" if "close" in kinds else "agree"
    if not near:
        return "Bayes and the CD disagree."
    if kinds.keys() <= {"agree", "close"}:
        return f"Bayes and the CD {verb}."
    return f"Bayes and the CD {verb} only under the {_joined(near)} prior{'s' * (len(near) > 1)}."


def of_comparison(comparison: Comparison, level: float = 0.95) -> list[str]:
    """The first CD's answer, and how far each posterior is from it."""
    cds = _cds(comparison)
    shown = cds[:1] if 0 < len(cds) < len(comparison) else list(comparison)[:6]
    sentences = [_answer(name, comparison[name], level) for name in shown]
    if cds and comparison[cds[0]].has_cdf:
        sentences += [_agreement(*each) for each in _kinds(comparison, cds[0]).items()]
    elif cds:
        sentences += [
            f"The {name} posterior gives {region_text(found, level)}."
            for name, found in comparison.items()
            if name not in cds
        ]
    for name in shown:
        (low, high), *others = comparison[name].region(level)
        if low == high and not others and comparison[name].has_cdf:
            sentences.append(single_point(low, level))
            break
    if comparison.refused:
        sentences.append(f"No answer from {_joined(comparison.refused)}; the table says why.")
    if flagged := [name for name, d in comparison.items() if d.diagnostics.get("warnings")]:
        sentences.append(f"Read the warnings on {_joined(flagged)} before using the numbers.")
    return sentences


def _verdict(rows: pd.DataFrame, level: float, is_exact: bool, count: int) -> tuple[str, str]:
    """A procedure's class, and its evidence, from the scenario in which it does worst."""
    known, alpha = rows.dropna(subset="coverage"), 1 - level
    if known.empty:
        return "silent", ""
    answered = np.maximum(count - known["failed"], 1)

    def error(rate: float) -> pd.Series:
        return (not is_exact) * np.sqrt(rate * (1 - rate) / answered)

    def allowed(rate: float) -> pd.Series:
        return SLACK * rate + 3 * error(rate)

    def is_suspect(misses: pd.Series, rate: float) -> bool:
        chance = -ndtri(0.01 / len(known)) * error(rate)
        return bool((misses - rate > np.maximum(SLACK * rate, chance)).any())

    low, high = known["coverage"].min(), known["coverage"].max()
    span = f"{low:.1%}" if f"{low:.1%}" == f"{high:.1%}" else f"{low:.1%} to {high:.1%}"
    tail = known[["truth_below", "truth_above"]].max(axis=1)
    if (known["coverage"] < level - allowed(alpha)).any():
        return "short", span
    if (tail > alpha / 2 + allowed(alpha / 2)).any():
        return "lopsided", f"{span}, but up to {tail.max():.1%} in one tail"
    if len(known) < len(rows) or (known["failed"] > SLACK * alpha * count).any():
        return "failing", span
    if is_suspect(1 - known["coverage"], alpha) or is_suspect(tail, alpha / 2):
        return "doubtful", f"{span}, with up to {tail.max():.1%} in one tail"
    if (3 * error(alpha) > alpha).any():
        return "untested", span
    return ("wide" if (known["coverage"] > level + allowed(alpha)).any() else "holds"), span


_VERDICTS = {
    "holds": "Calibrated, as far as this study can tell",
    "wide": "Safe, though covering more often than stated at some truth",
    "untested": "Not contradicted, though so few replicates show only gross faults",
    "doubtful": "Doubtful, and in need of more replicates",
    "lopsided": "Missing too often on one side",
    "short": "Covering less often than stated",
    "failing": "Unresolved, because too many data sets got no answer",
    "silent": "Without any answer",
}
_FAULTS = {"lopsided", "short", "silent"}


def of_study(study: Study, level: float = 0.95) -> list[str]:
    """Which procedures keep their promise at the truths tried. The first sentence sums it up."""
    summary, sizes = study.summary(level), study.data.sizes
    groups: dict[str, list[str]] = {verdict: [] for verdict in _VERDICTS}
    trusted = []
    for name, rows in summary.groupby("procedure", sort=False):
        verdict, evidence = _verdict(rows, level, study.is_exact, sizes["replicate"])
        groups[verdict].append(f"{name} ({evidence})" if evidence else str(name))
        trusted += [str(name)] if verdict in ("holds", "wide") else []
    where = (
        "at one truth" if sizes["scenario"] == 1 else f"in each of {sizes['scenario']} scenarios"
    )
    margin = 200 * np.sqrt(level * (1 - level) / sizes["replicate"])
    error = "" if study.is_exact else f", give or take {margin:.1f} points"
    sentences = [
        f"The coverage of {percent(level)} intervals was measured {effort(study)} {where}{error}.",
        *(f"{_VERDICTS[key]}: {_joined(names)}." for key, names in groups.items() if names),
    ]
    misses = (summary[["truth_below", "truth_above"]] - (1 - level) / 2).max(axis=1)
    worst = misses.groupby(summary["procedure"]).max().dropna()
    if trusted:
        return [f"This study supports {_joined(trusted)}.", *sentences]
    if not len(worst) or any(groups[key] for key in _VERDICTS.keys() - _FAULTS):
        return ["This study does not settle what to trust.", *sentences]
    nearest = f"; {worst.idxmin()} comes nearest" if len(worst) > 1 else ""
    return [f"No procedure is calibrated throughout{nearest}.", *sentences]
