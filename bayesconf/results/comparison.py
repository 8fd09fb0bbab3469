"""Posteriors and confidence distributions for one focus, side by side."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesconf.errors import InputError, NotApplicableError
from bayesconf.results.checks import check_level
from bayesconf.results.distribution import Distribution, Posterior, format_region
from bayesconf.results.files import Saveable

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class UnknownProcedureError(InputError, KeyError):
    """A comparison was indexed by a name that it does not hold."""

    __str__ = InputError.__str__


class Comparison(Mapping[str, Distribution], Saveable):
    """A mapping from each procedure that gave an answer to its distribution.

    Attributes
    ----------
    procedures
        Every procedure that was asked for, in order.
    refused
        The reason for each one that does not apply. Indexing by such a name raises it.
    provenance
        What is known of how it was made, such as the ``seed``; reports print it.
    """

    def __init__(
        self,
        focus: str,
        outcomes: Mapping[str, Distribution | NotApplicableError],
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(outcomes, Mapping) or not all(map(self._can_hold, outcomes.values())):
            raise InputError(f"A comparison takes {{name: distribution}}; got {outcomes!r:.80}.")
        self.focus, self._outcomes = focus, dict(outcomes)
        self.procedures, self.provenance = tuple(outcomes), dict(provenance or {})
        self.refused = {
            name: str(outcome)
            for name, outcome in outcomes.items()
            if isinstance(outcome, Exception)
        }

    @staticmethod
    def _can_hold(outcome: Any) -> bool:
        return isinstance(outcome, Distribution | NotApplicableError)

    def __getitem__(self, name: str) -> Distribution:
        if name not in self._outcomes:
            known = ", ".join(map(repr, self.procedures))
            raise UnknownProcedureError(f"This comparison has no {name!r}; it has {known}.")
        outcome = self._outcomes[name]
        if isinstance(outcome, NotApplicableError):
            raise outcome
        return outcome

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.procedures if name not in self.refused)

    def __contains__(self, name: object) -> bool:
        return name in self._outcomes and name not in self.refused

    def __len__(self) -> int:
        return len(self.procedures) - len(self.refused)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """One row per procedure. The ``note`` says why a number is missing or needs care."""
        level = check_level(ci_prob, "ci_prob")
        columns = ["procedure", "method", "median", "lower", "upper", "mcse", "note"]
        return pd.DataFrame([self._row(name, level) for name in self.procedures], columns=columns)

    def _row(self, name: str, level: float) -> list[Any]:
        if name in self.refused:
            return [name, "refused", np.nan, np.nan, np.nan, np.nan, self.refused[name]]
        found = self[name]
        pieces, notes = found.region(level), list(found.diagnostics.get("warnings", []))
        if len(pieces) > 1:
            notes.append(f"The set is not an interval: it is {format_region(pieces)}.")
        if not found.has_cdf:
            notes.append(f"The curve has no median; its estimate is {found.estimate:.5g}.")
        notes += [
            f"Mass {mass:.3f} at {at:.5g}."
            for at, mass in found.atoms.items()
            if mass >= 5e-4 and at in found.support()
        ]
        if found.has_cdf and len(pieces) == 1 and pieces[0][0] == pieces[0][1]:
            notes.append(single_point(pieces[0][0], level))
        ends = pieces[0] if len(pieces) == 1 else (np.nan, np.nan)
        median = found.median() if found.has_cdf else np.nan
        return [name, found.method, median, *ends, found.mcse, " ".join(notes)]

    def gaps(self) -> pd.DataFrame:
        """The largest difference between each ``posterior``'s CDF and each ``cd``'s.

        ``gap`` is the first less the second, found ``at`` that value of the focus, and ``mcse``
        bounds its Monte Carlo error. Curves without a CDF are left out.
        """
        whole = {name: found for name, found in self.items() if found.has_cdf}
        posteriors = [name for name, found in whole.items() if isinstance(found, Posterior)]
        rows = [
            [first, second, *_largest_gap(whole[first], whole[second])]
            for first in posteriors
            for second in whole
            if second not in posteriors
        ]
        return pd.DataFrame(rows, columns=["posterior", "cd", "gap", "at", "mcse"])

    def finding(self, ci_prob: float = 0.95) -> str:
        """The answer, and whether the posteriors agree with it, in plain words."""
        from bayesconf.report.findings import headline, of_comparison

        level = check_level(ci_prob, "ci_prob")
        return " ".join([headline(self), *of_comparison(self, level)]).strip()

    def report(
        self,
        path: str | PathLike[str],
        coverage: Any = None,
        null: float | None = None,
        **options: Any,
    ) -> None:
        """Write HTML, Markdown or LaTeX, by the suffix; see `bayesconf.write_report`."""
        from bayesconf.report.document import write_report

        write_report(path, self, coverage, null=null, **options)

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Overlay the confidence curves; see `bayesconf.report.plots.plot_curves`."""
        from bayesconf.report.plots import plot_curves

        options.setdefault("xlabel", self.focus)
        return plot_curves(dict(self), ax=ax, **options)

    def __repr__(self) -> str:
        from bayesconf.report.tables import comparison_table

        return comparison_table(self).text()

    def _repr_html_(self) -> str:
        from bayesconf.report.tables import comparison_table

        return comparison_table(self).html()


def _largest_gap(first: Distribution, second: Distribution) -> tuple[float, float, float]:
    shares = np.linspace(0, 1, 1001)
    x = np.concatenate([first.ppf(shares), second.ppf(shares)])
    # Just below a point, an atom there has not been counted yet.
    x = np.unique(np.append(x, np.nextafter(x, -np.inf)).clip(-1e300, 1e300))
    gaps = first.cdf(x) - second.cdf(x)
    place = np.abs(gaps).argmax()
    at = x[place] if abs(x[place]) < 1e300 else np.copysign(np.inf, x[place])
    return float(gaps[place]), float(at), float(np.hypot(first.mcse, second.mcse))


def single_point(at: float, level: float) -> str:
    """Explain an interval of no width."""
    return (
        f"The {100 * level:.10g}% interval is the single point {at:g}, because over "
        f"{50 * (1 + level):.10g}% of the mass sits there and every other value is rejected. At a "
        "bound, this shows that the data strain against it, not that the focus is known exactly."
    )
