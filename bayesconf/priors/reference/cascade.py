"""Derive a reference prior by the first route that applies: factorise, differentiate, integrate."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.problem import list_names
from bayesconf.priors.chart import Chart
from bayesconf.priors.reference import levels
from bayesconf.priors.reference.core import Core, Terms
from bayesconf.priors.reference.derived import Derived, LogPrior
from bayesconf.priors.reference.factors import Coordinates, Ordering
from bayesconf.priors.reference.levels import Levels, UntrustedError
from bayesconf.priors.reference.slices import Slicer, slicer
from bayesconf.priors.reference.table import Table
from bayesconf.results.scale import Scale

#: Half-widths, in logarithms or in changes that matter.
_BOXES = (20.0, 10.0, 5.0)


def derive(chart: Chart, ordering: Ordering, bounds: Array) -> Derived:
    """``bounds`` has rows low and high, in u."""
    _require_smooth_focus(chart)
    size, involved = len(chart.anchor), np.flatnonzero(chart.focus.involved).tolist()
    named = (*ordering.fixed, *ordering.grouped)
    for k in sorted(involved, key=lambda k: named.index(k) if k in named else -1)[:8]:
        if len(ordering.grouped) > 1 or not chart.is_crossing(np.eye(size)[k]):
            continue
        swapped = Coordinates(chart, k)
        removed = swapped.peel([j for j in range(size) if j != k], ordering)
        if len(removed) == size - 1 and swapped.factorises(k, [k]):
            slopes, tables = swapped.factors([*removed, k])
            log_prior = _log_prior(chart, slopes, tables, swapped=k)
            details = _details(chart, "factorised", [], removed)
            return Derived(
                log_prior, chart.focus, chart.expectation, size + 30 * len(tables), details
            )

    plain = Coordinates(chart, None)
    removed = plain.peel([j for j in range(size) if j not in involved], ordering)
    core = Core(chart, removed)
    while not core.separates():
        core = Core(chart, core.removed[:-1] if len(core.removed) < 12 else [])
    slopes, tables = plain.factors(core.removed)

    def finish(route: str, log_g: Table, **more: Any) -> Derived:
        log_prior = _log_prior(chart, slopes, tables, core=core.terms, log_g=log_g)
        group = (
            core.axes.tolist() if len(involved) > 1 else [j for j in core.axes if j != involved[0]]
        )
        details = _details(chart, route, group, core.removed) | more
        reach = (log_g.knots[0], log_g.knots[-1]) if "integrated" in route else (-np.inf, np.inf)
        return Derived(log_prior, chart.focus, chart.expectation, core.cost, details, reach)

    matching, is_orthogonal = core.matching()
    if matching is not None and is_orthogonal:
        return finish("differentiated", matching)
    plain_terms = core.terms
    core.orthogonalise(slopes)
    try:
        found = Levels(core, _slicer(core, bounds), is_boxed=False).tabulated()
        return finish("integrated", Table.of(found.t, found.log_g))
    except UntrustedError as error:
        cause = str(error)
    if matching is not None and not np.isfinite(bounds).any():
        core.terms = plain_terms
        return finish("differentiated (matching)", matching)
    try:
        found, details = _in_boxes(core, bounds)
    except UntrustedError as error:
        raise _refusal(core, cause if "volume" not in cause else str(error)) from None
    table = Table.of(found.t, found.log_g)
    return finish(details.pop("route"), table, **details)


def _log_prior(
    chart: Chart,
    slopes: Array,
    tables: dict[int, Table],
    *,
    swapped: int | None = None,
    core: Terms | None = None,
    log_g: Table | None = None,
) -> LogPrior:
    model, focus = chart.problem.model, chart.focus
    is_plane = focus.plane is not None
    return LogPrior(
        model.space, model.focus, slopes, tables, core, log_g, focus.scale, swapped, is_plane
    )


def _slicer(core: Core, bounds: Array) -> Slicer:
    if core.cost * levels.FEWEST_POINTS * levels.LEVELS * 3 > 150 * levels.BUDGET:
        raise UntrustedError("integrating over its level sets would take many minutes")
    found = slicer(core, bounds)
    if found is None or not found.size:
        raise UntrustedError("its level sets cannot be given coordinates")
    return found


def _box(core: Core, bounds: Array, half: float) -> Levels:
    """Logarithms are boxed around the anchor, since a change of units shifts them."""
    chart = core.chart
    units = chart.problem.geometry.units
    around = chart.is_curved * chart.anchor + np.outer([-half, half], units)
    box = np.where(np.isfinite(bounds), bounds, around)
    box[:, core.removed] = [[-np.inf], [np.inf]]
    involved = np.flatnonzero(chart.focus.involved & ~np.isfinite(bounds[0]))
    box[:, _free_line(chart, involved)] = [[-np.inf], [np.inf]]
    return Levels(core, _slicer(core, box), is_boxed=True)


def _in_boxes(core: Core, bounds: Array) -> tuple[Levels, dict[str, Any]]:
    """Confine the nuisance coordinates to growing boxes, which must come to agree.

    Level sets that fill any box reach places where the information has no digits left, so for
    them the largest pair of boxes that works is taken.
    """
    box = cache(partial(_box, core, bounds))
    fills = not np.isfinite(bounds).any() and _fills(box)
    error = UntrustedError("it depends on how far the nuisance parameters may range")
    for half in _BOXES[: None if fills else 1]:
        try:
            tables = [box(size).tabulated(transported=fills) for size in (half / 2, half)]
        except UntrustedError as failure:
            error = failure
            continue
        whole, near = (
            float(np.ptp(np.subtract(*(CubicSpline(x.t, x.log_g)(t) for x in tables)))) / 2
            for t in (tables[1].central, core.chart.plausible)
        )
        if (min(whole, near) if fills else whole) < levels.ROUGH:
            route = "integrated (orthogonal boxes)" if fills else "integrated (boxed)"
            return tables[1], {"route": route, "box": half, "box_sensitivity": near}
    raise error


def _fills(box: Callable[[float], Levels]) -> bool:
    """Whether the volume keeps growing with the box."""
    for half in _BOXES:
        try:
            return box(half).log_volume - box(half / 2).log_volume > 0.4
        except UntrustedError:
            continue
    return False


def _free_line(chart: Chart, candidates: Array) -> list[int]:
    """The coordinate that is left free to reach each level of the focus."""
    unit = np.eye(len(chart.anchor))
    crossing = (k for k in candidates[:8] if chart.is_crossing(unit[k]))
    return [int(next(crossing, candidates[0]))] if len(candidates) else []


def _refusal(core: Core, cause: str) -> NotApplicableError:
    chart = core.chart
    line = _free_line(chart, np.flatnonzero(chart.focus.involved))
    axes, example = [j for j in core.axes if j not in line], {}
    for j in axes[:3]:
        scale = chart.frame.space.scale_of(j) or Scale()
        ends = chart.anchor[j] + np.array([-1, 1]) * (
            1.2 if chart.is_curved[j] else 4 * chart.steps[j]
        )
        example[chart.labels[j]] = tuple(float(f"{x:.3g}") for x in scale.from_line(ends))
    return NotApplicableError(
        f"No trustworthy reference prior can be had for {chart.problem.model.focus_name!r}, "
        f"because {cause}. Bounds on {list_names([chart.labels[j] for j in axes])} may settle it, "
        f"as in bc.priors.Reference(bounds={example}). Or use prior='jeffreys'."
    )


def _require_smooth_focus(chart: Chart) -> None:
    """Refuse a focus that is flat in places, switches between parameters, or folds a line."""
    if chart.focus.plane is not None:
        return
    rng = np.random.default_rng(0)
    shape = (64, len(chart.anchor))
    flips = np.where(chart.is_curved, 1.0, rng.uniform(-1.5, 1.5, shape))
    u = flips * chart.anchor + chart.steps * rng.standard_normal(shape)
    psi = chart.focus.value((u - chart.frame.origin) / np.diag(chart.focus.frame.basis))
    t, gradient = chart.line(u)
    gradient = gradient[np.isfinite(t + gradient.sum(axis=1))][:, chart.focus.involved]
    fault = None
    if ((psi == 0).sum() > 4 and not _tiny(psi)) or (gradient == 0).all(axis=1).sum() > 4:
        fault = "it is constant over a region of the parameters"
    elif (gradient == 0).any(axis=1).sum() > 0.8 * len(gradient):
        fault = "it has a corner, where it switches from one parameter to another"
    elif len(gradient) > 1:
        unit = gradient[gradient.any(axis=1)]
        unit = unit / np.abs(unit).max(axis=1, keepdims=True)
        cosines = unit @ unit[0] / np.linalg.norm(unit, axis=1) / np.linalg.norm(unit[0])
        if np.allclose(np.abs(cosines), 1) and cosines.min() < 0:
            fault = "it folds one parameter over, so that two values give the same focus"
    if fault:
        raise NotApplicableError(
            f"No reference prior exists for {chart.problem.model.focus_name!r}: {fault}. Derive "
            "it for the smooth quantity inside, or use prior='jeffreys'."
        )


def _tiny(psi: Array) -> bool:
    """Whether zeros could be the underflow of small positive values."""
    return bool(((psi != 0) & (np.abs(psi) < 1e-12 * np.nanmax(np.abs(psi)))).any())


def _details(chart: Chart, route: str, group: list[int], removed: list[int]) -> dict[str, Any]:
    name = chart.problem.model.focus_name
    groups = [
        [chart.labels[j] for j in each] for each in [group, *([j] for j in removed[::-1])] if each
    ]
    shown = [
        each[0] if len(each) == 1 else f"({', '.join(each[:6])}{', ...' * (len(each) > 6)})"
        for each in groups
    ]
    order = ", ".join([name, *shown[:8], *["..."] * (len(shown) > 8)])
    return {
        "derivation": f"Berger-Bernardo reference prior, {route}, in the order {order}",
        "route": route,
        "order": [name, *(label for each in groups for label in each)],
        "groups": [[name], *groups],
    }
