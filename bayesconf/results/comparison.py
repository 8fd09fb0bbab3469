"""Posteriors and confidence distributions for one focus, side by side."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesconf.errors import InputError, NotApplicableError
from bayesconf.results.checks import check_level
from bayesconf.results.distribution import Distribution, format_region

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class UnknownProcedureError(InputError, KeyError):
    """A comparison was indexed by a name that it does not hold."""

    __str__ = InputError.__str__


class Comparison(Mapping[str, Distribution]):
    """A mapping from each procedure that gave an answer to its distribution.

    Attributes
    ----------
    procedures
        Every procedure that was asked for, in order.
    refused
        The reason for each one that does not apply. Indexing by such a name raises it.
    """

    def __init__(
        self, focus: str, outcomes: Mapping[str, Distribution | NotApplicableError]
    ) -> None:
        self.focus, self._outcomes = focus, dict(outcomes)
        self.procedures = tuple(outcomes)
        self.refused = {
            name: str(outcome)
            for name, outcome in outcomes.items()
            if isinstance(outcome, Exception)
        }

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
            f"Mass {mass:.3f} at {at:.5g}." for at, mass in found.atoms.items() if mass >= 5e-4
        ]
        ends = pieces[0] if len(pieces) == 1 else (np.nan, np.nan)
        median = found.median() if found.has_cdf else np.nan
        return [name, found.method, median, *ends, found.mcse, " ".join(notes)]

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Overlay the confidence curves; see `bayesconf.report.plots.plot_curves`."""
        from bayesconf.report.plots import plot_curves

        return plot_curves(dict(self), ax=ax, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NetCDF file that `bayesconf.load` opens without the model."""
        from bayesconf.results.storage import save

        save(self, path)

    def __repr__(self) -> str:
        from bayesconf.report.tables import comparison_table

        return comparison_table(self).text()

    def _repr_html_(self) -> str:
        from bayesconf.report.tables import comparison_table

        return comparison_table(self).html()
