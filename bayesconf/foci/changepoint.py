"""A discrete parameter as the focus."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data
from bayesconf.bayes.replicates import Bayes
from bayesconf.bridge.discrete import DiscreteGraph
from bayesconf.errors import InputError
from bayesconf.foci import deviances
from bayesconf.foci.base import Special, fitted_values, prepared
from bayesconf.foci.evidence import Masses
from bayesconf.foci.held import Slot, whole
from bayesconf.foci.screening import Screener
from bayesconf.likelihood import kernels
from bayesconf.likelihood.sample import Procedure, Sample
from bayesconf.methods import Auto, Method, Simulated
from bayesconf.priors import Prior


class ChangePoint(Special):
    """A model whose focus is a discrete parameter."""

    kind = "a discrete parameter, whose likelihood has no normal limit"
    takes_any_source = True

    def __init__(self, graph: DiscreteGraph) -> None:
        slot = Slot(graph.position, 0)
        loglik, focus = (Partial(whole, slot, f) for f in (graph.loglik, graph.focus))
        super().__init__(graph, loglik=loglik, focus=focus)
        self.graph = graph

    def simulate(self, theta: Sequence[Array], count: int, rng: np.random.Generator) -> Data:
        graph, given = self.graph, list(theta)
        if (value := given[graph.position]) not in graph.candidates:
            raise InputError(
                f"The true {graph.space.names[graph.position]!r} is {value:g}, which its prior "
                f"does not allow. Give a whole number from {graph.candidates[0]} to "
                f"{graph.candidates[-1]}."
            )
        given[graph.position] = np.asarray(value, dtype=int)
        return graph.simulate(given, count, rng)

    def prepare(self, data: Data, truth: Sequence[Array] | None) -> Screener:
        return Screener(self.graph, kernels.take(data, slice(1)))

    def _settings(self, method: Procedure) -> Simulated:
        if not isinstance(method, Auto | Simulated):
            raise self.refusal(method, "auto", "simulated")
        return method if isinstance(method, Simulated) else Simulated()

    def analyse(self, procedure: Prior | Method, sample: Sample) -> Any:
        if isinstance(procedure, Prior):
            return Masses(procedure.name, procedure).settled(prepared(sample)).analyse(sample)
        draws = self._settings(procedure).draws
        given = None if draws == Simulated().draws else draws
        return deviances.confidence_curve(procedure.name, given, sample)

    def adapt(self, procedure: Procedure) -> Procedure:
        if isinstance(procedure, Bayes):
            return Masses(procedure.name, procedure.prior)
        return deviances.Curves(procedure.name, self._settings(procedure).inner)

    def estimate(self) -> dict[str, Any]:
        scanner = self.prepare(self.observed, None)
        fits = scanner.observed(scanner.example)
        best = fits.value.argmax(keepdims=True)
        others = {} if scanner.held.is_idle else fitted_values(scanner.problem, fits[best])
        return {scanner.name: int(scanner.values[best[0]])} | others
