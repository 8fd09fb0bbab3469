"""A PyMC model's graph, with a placeholder for each parameter, effect and observed variable."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from bayesconf._types import Array, Function
from bayesconf.bridge import bambi, distributions, missing, roles
from bayesconf.bridge.censoring import designs, read_censoring
from bayesconf.bridge.focus import resolve_focus
from bayesconf.bridge.graphs import sources
from bayesconf.bridge.lags import with_lags
from bayesconf.bridge.supports import axes_of, read_parameter, starting_values
from bayesconf.bridge.terms import Term, observed_data
from bayesconf.bridge.translate import translate
from bayesconf.errors import (
    InputError,
    NotApplicableError,
    NotIdentifiedError,
    UnsupportedModelError,
)
from bayesconf.likelihood.space import Parameter, Space

MAX_PARAMETERS = 1000
#: Observed values times parameters: the size of the arrays behind one Hessian.
MAX_WORK = 50_000_000


class Reading:
    """The parts of a model, for its data as they are now. The model is never changed.

    Attributes
    ----------
    source
        The PyMC model.
    theta, observed
        The placeholders for the parameters, and for the arrays of one data set.
    potentials
        The Potentials that belong to the likelihood.
    terms, latent
        The observed variables, and the random effects.
    point
        A generic value for every placeholder, at which no dependence vanishes by accident.
    """

    def __init__(
        self,
        model: pm.Model,
        focus: Any,
        random: Sequence[str] | None = None,
        potentials: Mapping[str, str] | None = None,
        censoring: Any = None,
    ) -> None:
        self.source = model
        self.potentials, self._prior_potentials = roles.split_potentials(model, potentials)
        if not model.observed_RVs and not self.potentials:
            raise InputError(
                "The model has no data. Give at least one variable observed= values; for a "
                "coverage study, any valid values of the right shape will do."
            )
        roles.refuse_minibatches(model)
        data = [observed_data(model, rv) for rv in model.observed_RVs]
        values = starting_values(model)
        expression, self.focus_name = (
            (pt.zeros(()), "") if focus is None else resolve_focus(model, focus, values)
        )
        self._centred = bambi.centred_intercepts(model)
        bambi.refuse_centred(self._centred, expression)
        effects = self._assign_roles(values, random)
        self._require_parameters(expression, effects)

        self.theta = [rv.type(name=rv.name) for rv in self._free]
        self._placeholders = dict(zip(self._free, self.theta, strict=True))
        self.space = Space(tuple(self._parameter(rv, values) for rv in self._free))
        self._check_size(sum(x.size for x in data))
        u = self.space.unconstrain([values[rv] for rv in self._free])
        self.initial = np.where(np.isfinite(u), u, np.nan_to_num(3 * np.sign(u)))
        nudges = np.random.default_rng(0).uniform(0.5, 1, len(u))
        nudges *= np.where(self.space.is_curved, 0.3, 1e-12 * (1 + np.abs(self.initial)))
        self.point = dict(zip(self.theta, self.space.constrain(self.initial + nudges), strict=True))
        known = dict(zip(model.observed_RVs, data, strict=True)) | {x: values[x] for x in effects}
        for rv, value in known.items():
            self._placeholders[rv] = rv.type(name=rv.name)
            self.point[self._placeholders[rv]] = value

        moving = [*self.theta, *(self._placeholders[rv] for rv in effects)]
        self.latent = [self._term(rv, moving) for rv in effects if not missing.is_tied(rv)]
        #: Why data cannot be drawn from the model, if that is known by now.
        self._obstacle: str | None = None
        terms = [self._term(rv, moving) for rv in model.observed_RVs]
        self._read_censoring(terms, censoring)
        self.terms = with_lags(model, terms, self.point)
        self._has_lags = self.terms != terms
        self._list_data()
        self._extras = [potential.sum() for potential in self._rewired(self.potentials)]
        self.focus = translate(self.theta, pt.cast(self._rewired([expression])[0], "float64"))

    def _assign_roles(self, values: dict[Variable, Array], random: Any) -> list[Variable]:
        """Settle which free variables are parameters, and return those to be integrated out."""
        model = self.source
        inputs = [x for rv in model.observed_RVs for x in rv.owner.inputs] + self.potentials
        named = roles.random_effects(model, inputs, values, random) + missing.imputed(model)
        effects = [rv for rv in missing.imputed(model) if missing.is_tied(rv)]
        while fresh := [
            x for x in sources(inputs, model.free_RVs) if x in named and x not in effects
        ]:
            effects += fresh
            inputs += [x for rv in fresh for x in rv.owner.inputs]
        self._free = [rv for rv in sources(inputs, model.free_RVs) if rv not in effects]
        self.spare_names = tuple(rv.name for rv in model.free_RVs if rv not in self._free)
        if not self._free:
            raise InputError("The likelihood has no parameters. Leave at least one variable free.")
        return [rv for rv in model.free_RVs if rv in effects]

    def _require_parameters(self, focus: Variable, effects: list[Variable]) -> None:
        for rv in sources([focus], self.source.free_RVs):
            if rv in effects:
                raise NotIdentifiedError(
                    f"The focus {self.focus_name!r} involves {rv.name!r}, which is a random effect "
                    "and is integrated out. Choose a function of the other parameters, or pass "
                    "random=() to estimate the effects as fixed."
                )
            if rv not in self._free:
                raise NotIdentifiedError(
                    f"The focus {self.focus_name!r} involves {rv.name!r}, which does not enter "
                    "the likelihood. Choose a function of parameters that the data depend on."
                )

    def _parameter(self, rv: Variable, values: dict[Variable, Array]) -> Parameter:
        earlier = {x: self._placeholders[x] for x in self._free[: self._free.index(rv)]}
        return read_parameter(self.source, rv, values, earlier)

    def _check_size(self, observed: int) -> None:
        count = self.space.size
        if count > MAX_PARAMETERS or count * observed > MAX_WORK:
            raise UnsupportedModelError(
                f"The model has {count:,} parameters and {observed:,} observed values. The limits "
                f"are {MAX_PARAMETERS:,} parameters and {MAX_WORK:,} for the product of the two. "
                "Aggregate the data, or treat a long vector as a random effect."
            )

    def _term(self, rv: Variable, moving: list[Variable]) -> Term:
        value = self._placeholders[rv]
        if not missing.is_partial(rv):
            return Term(rv.name, self.given_others(rv), value, self.point[value], moving)
        whole = self.given_others(rv.owner.inputs[0])
        if not missing.is_tied(rv):
            return Term(rv.name, missing.own_part(rv, whole), value, self.point[value], moving)
        gaps = missing.mask_of(rv), self._placeholders[rv.owner.outputs[1]]
        self.point[gaps[1]] = np.full_like(self.point[gaps[1]], self.point[value].mean())
        return Term(rv.name, whole, value, self.point[value], moving, gaps=gaps)

    def _read_censoring(self, terms: list[Term], censoring: Any) -> None:
        censored = {t.name: t for t in terms if distributions.family(t.rv) == "Censored"}
        for name, stated in designs(censoring, list(censored)).items():
            term = censored[name]
            has_twin = any(
                distributions.family(other.rv) == distributions.family(distributions.base(term.rv))
                and sources([other.rv], self.theta) == sources([term.rv], self.theta)
                for other in terms
            )
            try:
                found = read_censoring(name, term.rv, term.data, stated, list(self.point), has_twin)
            except NotApplicableError as error:
                self._obstacle = str(error)
                continue
            term.rv, term.censoring = found
            if term.censoring is not None:
                self.point[term.censoring.flags] = term.censoring.observed

    def _list_data(self) -> None:
        """Which units were censored is part of a data set, after the observed variables."""
        pairs = [(term.value, term) for term in self.terms]
        pairs += [(term.censoring.flags, term) for term in self.terms if term.censoring]
        self.observed = [value for value, _ in pairs]
        self.observed_names = tuple(value.name for value in self.observed)
        self.observed_axes = tuple(axes_of(self.source, t.name, t.data.shape) for _, t in pairs)
        # A likelihood made only of Potentials still needs something to carry a batch axis.
        self.data = tuple(self.point[value] for value in self.observed) or (np.zeros(1),)

    def _rewired(self, outputs: list[Variable]) -> list[Variable]:
        return clone_replace(outputs, self._placeholders) if outputs else []

    def given_others(self, rv: Variable) -> Variable:
        """One of the model's variables, with placeholders for all that it depends on."""
        others = {old: new for old, new in self._placeholders.items() if old is not rv}
        return clone_replace([rv], others)[0]

    @cached_property
    def _inputs(self) -> list[Variable]:
        return [*self.theta, *(self.observed or [pt.dvector()])]

    def _of_data(self, outputs: Variable, *more: Variable) -> Function:
        return translate([*self._inputs, *more], outputs)
