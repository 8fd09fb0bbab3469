"""The outcome of a coverage study."""

import json
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from bayesconf._types import Array
from bayesconf.errors import InputError, UndefinedError
from bayesconf.results.checks import check_count, check_level
from bayesconf.results.comparison import Comparison
from bayesconf.results.files import Saveable
from bayesconf.results.measures import MEANS, MOST_LOST, Cell
from bayesconf.results.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Names that a study's arrays and tables use. A factor so named gets a trailing underscore.
RESERVED = frozenset(
    {
        *("scenario", "procedure", "replicate", "level", "null", "truth", "drawn_truth", "score"),
        *("status", "estimate", "lower", "upper", "loss", "null_score", "null_edge", "edge"),
        *("method", "note", "width_limit", "probability", "left_out", "pit", "width", "mcse"),
        *("failed", "boundary", "coverage_min", "coverage_max", "distance", "pvalue"),
        *("difference", "pairs", "reference", *MEANS, *(status.name.lower() for status in Status)),
    }
)


class Replicates(Protocol):
    """A way back to the data sets of a study, which needs its models."""

    def observed(self, scenario: int, replicate: int) -> dict[str, Array]: ...

    def analyse(self, scenario: int, replicate: int) -> Comparison: ...


class Study(Saveable):
    """Every procedure's verdict on the true focus, for every replicate.

    Attributes
    ----------
    data
        An `xarray.Dataset` over ``scenario``, ``procedure`` and ``replicate``, with the true
        focus and the design's factors as coordinates of ``scenario``. ``score`` is the normal
        quantile of C at the truth, and ``status`` a `Status`. With widths there are also the
        interval ends ``lower`` and ``upper`` at each ``level``. In an exact study a replicate is
        a possible data set, with its ``probability``.
    """

    def __init__(self, data: xr.Dataset, replicates: Replicates | None = None) -> None:
        self.data, self._replicates = data, replicates

    @property
    def focus(self) -> str:
        return str(self.data.attrs["focus"])

    @property
    def seed(self) -> int:
        """Passing this as ``random_seed`` repeats the study."""
        return int(self.data.attrs["seed"])

    @property
    def procedures(self) -> tuple[str, ...]:
        return tuple(map(str, self.data["procedure"].values))

    @property
    def factors(self) -> tuple[str, ...]:
        """The coordinates that the design, or a list of truths, gives the scenarios."""
        return tuple(json.loads(self.data.attrs["factors"]))

    @property
    def is_exact(self) -> bool:
        """Whether the data sets were enumerated rather than simulated."""
        return "probability" in self.data

    @property
    def provenance(self) -> dict[str, Any]:
        """The ``versions``, ``seed``, ``settings`` and ``truths`` behind the study."""
        return dict(json.loads(self.data.attrs["provenance"]))

    @property
    def pit(self) -> xr.DataArray:
        """C(true focus), uniform for an exact procedure; NaN where a replicate failed."""
        score = self.data["score"]
        return score.copy(data=ndtr(score.values)).rename("pit")

    def cells(self) -> Iterator[Cell]:
        """Each procedure in each scenario, in the order of the rows of `summary`."""
        shape = self.data.sizes["scenario"], self.data.sizes["procedure"]
        return (Cell(self.data, *place) for place in np.ndindex(shape))

    def _table(self, row: Callable[[Cell], dict[str, Any]]) -> pd.DataFrame:
        labels = ("scenario", *self.factors, "truth", "procedure")
        return pd.DataFrame(
            [{name: cell[name].item() for name in labels} | row(cell) for cell in self.cells()]
        )

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """One row per scenario and procedure.

        Shares are of the answered replicates. Where some ``failed``, ``coverage_min`` and
        ``coverage_max`` count them all as misses and all as hits. ``boundary`` counts answers
        whose estimate was on a bound or infinite. ``width`` is the median length of the
        intervals, at the levels for which they were computed. An exact study also gives the
        probability ``left_out`` of its enumeration.
        """
        level = check_level(ci_prob, "ci_prob")
        table = self._table(lambda cell: _summarise(cell, level))
        if not table["failed"].any():
            table = table.drop(columns=["coverage_min", "coverage_max"])
        return table

    def measures(
        self, ci_prob: float | Sequence[float] = 0.95, *, unstack: bool = False
    ) -> xr.Dataset:
        """Every measure ``x``, with its Monte Carlo error ``x_mcse``.

        ``median_bias`` is the chance that the distribution's median exceeds the truth, less one
        half, with ties counted half. ``width`` (the median) and ``mean_width`` need ``widths=``
        in `coverage`, ``power`` needs ``null=``, and ``risk`` needs ``loss=``.

        Parameters
        ----------
        ci_prob
            A level, or a list of them, which becomes the dimension ``level``.
        unstack
            Whether to replace ``scenario`` by one dimension for each of the `factors`.
        """
        levels = [check_level(level, "ci_prob") for level in np.ravel(ci_prob).tolist()]
        cells, sizes = list(self.cells()), self.data.sizes
        coords = {name: self.data[name] for name in (*self.factors, "truth", "procedure")}
        found = xr.Dataset(coords=coords | {"level": levels}, attrs={"focus": self.focus})
        for name in self._available:
            nulls = sizes["null"] if name == "power" else 1
            values = np.array(
                [
                    [
                        [_measure(cell, name, level, null) for null in range(nulls)]
                        for level in levels
                    ]
                    for cell in cells
                ]
            ).reshape(sizes["scenario"], sizes["procedure"], len(levels), nulls, 2)
            for label, part in ((name, values[..., 0]), (f"{name}_mcse", values[..., 1])):
                array = xr.DataArray(part, dims=("scenario", "procedure", "level", "null"))
                array = array if name == "power" else array.isel(null=0)
                found[label] = array.isel(level=0) if name in ("median_bias", "risk") else array
        if "null" in sizes:
            found = found.assign_coords(null=self.data["null"].values)
        found = found if np.ndim(ci_prob) else found.isel(level=0)
        return self._unstack(found) if unstack else found

    @property
    def _available(self) -> list[str]:
        needs = {"width": "lower", "mean_width": "lower", "power": "null_score", "risk": "loss"}
        return [name for name in (*MEANS, "width") if needs.get(name, "score") in self.data]

    def _unstack(self, found: xr.Dataset) -> xr.Dataset:
        for names in (list(self.factors), [*self.factors, "truth"]):
            if names and not pd.DataFrame({n: found[n].values for n in names}).duplicated().any():
                if len(names) == 1:
                    return found.swap_dims(scenario=names[0])
                return found.drop_vars("scenario").set_index(scenario=names).unstack("scenario")
        raise UndefinedError(
            "Some scenarios share both their factors and their true focus, so they do not form a "
            "grid. Use unstack=False."
        )

    def differences(
        self, reference: str, measure: str = "coverage", ci_prob: float = 0.95
    ) -> pd.DataFrame:
        """Each other procedure's measure, less that of ``reference``.

        The two are compared on the same data sets, the ``pairs`` that both answered, so the error
        is usually far below that of either. ``measure`` is any mean in `measures`; power is
        against the first null value.
        """
        level, base = check_level(ci_prob, "ci_prob"), self.position(reference)
        known = [name for name in self._available if name in MEANS]
        if measure not in known:
            raise InputError(
                f"measure must be one of {', '.join(map(repr, known))}; got {measure!r}. Widths, "
                "power and risk need widths=, null= and loss= in coverage()."
            )

        def row(cell: Cell) -> dict[str, Any]:
            own = cell.values(measure, level)
            other = Cell(self.data, cell.scenario, base).values(measure, level)
            with np.errstate(invalid="ignore"):
                gaps = np.where(own == other, 0.0, own - other)
            difference, mcse = cell.mean(gaps)
            pairs = int((~np.isnan(gaps)).sum())
            return {"reference": reference, "difference": difference, "mcse": mcse, "pairs": pairs}

        table = self._table(row)
        return table[table["procedure"] != reference].reset_index(drop=True)

    def uniformity(self) -> pd.DataFrame:
        """Kolmogorov's test that C(truth) is uniform, which is calibration at every level at once.

        ``distance`` is the largest error of any one-sided probability. With discrete data it
        cannot be zero. An exact study has no ``pvalue``, since its distance has no error.
        """
        from scipy.stats import kstwo

        def row(cell: Cell) -> dict[str, Any]:
            distance, count = cell.distance_from_uniform, int(cell.answered.sum())
            pvalue = kstwo.sf(distance, count) if count and not cell.is_exact else np.nan
            return {"distance": distance, "pvalue": float(pvalue)}

        return self._table(row)

    def failures(self) -> pd.DataFrame:
        """How many replicates ended in each `Status`; the first three are answers."""
        return self._table(lambda cell: {s.name.lower(): n for s, n in cell.counts.items()})

    def position(self, procedure: str) -> int:
        """Where a procedure lies along the dimension ``procedure``."""
        if procedure not in self.procedures:
            known = ", ".join(map(repr, self.procedures))
            raise InputError(f"This study has no procedure {procedure!r}; it has {known}.")
        return self.procedures.index(procedure)

    def check_scenario(self, scenario: Any) -> int:
        """The number of a scenario, if the study has it."""
        index, count = check_count(scenario, "scenario", least=0), self.data.sizes["scenario"]
        if index >= count:
            raise InputError(f"scenario is {index}, but the study's last is {count - 1}.")
        return index

    def _locate(self, replicate: int, scenario: int) -> tuple[Replicates, int, int]:
        if self._replicates is None:
            raise UndefinedError(
                "A saved study holds no model, so it cannot draw its data again. Repeat the call "
                f"to coverage() with random_seed={self.seed} and replicates=1: that study can "
                "replay a replicate of any number."
            )
        index = check_count(replicate, "replicate", least=0)
        return self._replicates, self.check_scenario(scenario), index

    def observed(self, replicate: int, scenario: int = 0) -> dict[str, Array]:
        """The data of one replicate, by the names of the observed variables."""
        source, *place = self._locate(replicate, scenario)
        return source.observed(*place)

    def replay(self, replicate: int, scenario: int = 0) -> Comparison:
        """Analyse one replicate as `compare` would, with full precision and diagnostics."""
        source, *place = self._locate(replicate, scenario)
        return source.analyse(*place)

    def plot(self, kind: str | None = None, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw one of the plots of `bayesconf.report.study_plots`, which has their options.

        ``kind`` is ``"levels"`` (the default for one scenario), ``"coverage"`` (the default for
        several), ``"uniformity"``, ``"zip"`` or ``"widths"``.
        """
        from bayesconf.report.study_plots import plot_study

        return plot_study(self, kind, ax=ax, **options)

    def report(self, path: str | PathLike[str], **options: Any) -> None:
        """Write HTML, Markdown or LaTeX, by the suffix; see `bayesconf.write_report`."""
        from bayesconf.report.document import write_report

        write_report(path, coverage=self, **options)

    def __repr__(self) -> str:
        from bayesconf.report.tables import study_table

        return study_table(self).text()

    def _repr_html_(self) -> str:
        from bayesconf.report.tables import study_table

        return study_table(self).html()


def _measure(cell: Cell, name: str, level: float, null: int = 0) -> tuple[float, float]:
    values = cell.values("mean_width" if name == "width" else name, level, null)
    if name in ("width", "mean_width", "risk") and cell.lost(values) > MOST_LOST:
        return np.nan, np.nan
    return cell.median(values) if name == "width" else cell.mean(values)


def _summarise(cell: Cell, level: float) -> dict[str, Any]:
    coverage, mcse = _measure(cell, "coverage", level)
    least, most = cell.coverage_range(level)
    row = {
        "method": str(cell["method"]),
        "coverage": coverage,
        "truth_below": _measure(cell, "truth_below", level)[0],
        "truth_above": _measure(cell, "truth_above", level)[0],
        "mcse": mcse,
        "failed": int((~cell.answered).sum()),
        "coverage_min": least,
        "coverage_max": most,
        "boundary": cell.counts[Status.BOUNDARY] + cell.counts[Status.INFINITE],
    }
    if "level" in cell.data.dims:
        row["width"] = _measure(cell, "width", level)[0]
    if cell.is_exact:
        row["left_out"] = cell.left_out
    return row | {"note": cell.note(level)}
