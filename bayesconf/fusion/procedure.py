"""Fusions as methods for `compare` and `coverage`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.fusion.panel import Combined, Panel, flatten, move
from bayesconf.fusion.recipes import run_fusion, run_random_effects
from bayesconf.methods import Fitted, Method, Sample


@dataclass(frozen=True)
class _FromSources(Method):
    sources: Callable[[dict[str, Array]], Any]

    batch = 500

    @abstractmethod
    def combine(self, panel: Panel) -> Combined: ...

    def fit(self, sample: Sample) -> Fitted:
        found = self.combine(Panel.of(flatten(self.sources(sample.observed)), len(sample)))
        own = found.scale

        def score(psi: Array, rows: Array) -> Array:
            z = found.score(own.to_line(psi), rows)
            return np.where(psi < own.lower, -np.inf, np.where(psi > own.upper, np.inf, z))

        centre, spread = move(found.centre, found.spread, own, sample.problem.focus.scale)
        return Fitted(
            score,
            estimate=None if found.peak is None else own.from_line(found.peak),
            centre=centre,
            spread=spread,
            method=found.method,
            diagnostics={"derivation": found.derivation} | found.facts,
            warnings=[] if sample.is_study else found.warnings,
        )


@dataclass(frozen=True)
class Fuse(_FromSources):
    """`fuse`, applied to each data set of a model.

    ``sources(data)`` receives the observed arrays by name, each with a leading axis of data sets,
    and returns the sources: for example ``lambda data: from_estimate(data["y"], se)``. The other
    arguments are those of `fuse`.
    """

    method: str = "iiccff"
    weights: Any = None
    conversion: str = "normal"
    focus: Callable[..., Any] | None = None
    support: tuple[float, float] | None = None
    name: str = "fused"

    @property
    def width_limit(self) -> int | None:  # type: ignore[override]
        return None if self.focus is None else 200

    def combine(self, panel: Panel) -> Combined:
        return run_fusion(
            panel, self.method, self.weights, self.conversion, self.focus, self.support
        )


@dataclass(frozen=True)
class RandomEffects(_FromSources):
    """`random_effects`, applied to each data set of a model; ``sources`` is as for `Fuse`."""

    focus: str = "mean"
    method: str | None = None
    name: str = "random effects"

    def combine(self, panel: Panel) -> Combined:
        return run_random_effects(panel, self.focus, self.method)
