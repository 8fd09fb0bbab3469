"""A PyMC model, read into what the engine needs. The user's model is never changed."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from bayesconf._types import Array, Data, Function
from bayesconf.bridge import design, distributions, roles
from bayesconf.bridge.counts import read_counts
from bayesconf.bridge.describe import describe
from bayesconf.bridge.expectation import expectation
from bayesconf.bridge.families import LOCATIONS
from bayesconf.bridge.focus import resolve_focus
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.simulator import Simulator
from bayesconf.bridge.supports import axes_of, read_parameter, starting_values
from bayesconf.bridge.terms import Term, describe_bad_data, log_density, observed_data
from bayesconf.bridge.translate import translate
from bayesconf.errors import (
    InputError,
    NotApplicableError,
    NotIdentifiedError,
    UnsupportedModelError,
)
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.model import Counts, Expectation, Model
from bayesconf.likelihood.problem import list_names
from bayesconf.likelihood.space import Parameter, Space

MAX_PARAMETERS = 1000
#: Observed values times parameters: the size of the arrays behind one Hessian.
MAX_WORK = 50_000_000


def context_model(model: Any) -> pm.Model:
    """The given model, or that of the enclosing ``with`` block."""
    found = pm.Model.get_context(error_if_none=False) if model is None else model
    if found is None:
        raise InputError("No model was given. Call this inside `with model:`, or pass model=.")
    if not isinstance(found, pm.Model):
        raise InputError(f"model must be a pymc.Model; got {type(found).__name__}.")
    # PyMC 5's sample_posterior_predictive lists the observed variables again, in the model itself.
    observed = [rv for rv in dict.fromkeys(found.observed_RVs) if rv in found.rvs_to_values]
    if len(observed) == len(found.observed_RVs):
        return found
    view = object.__new__(type(found))
    vars(view).update(vars(found), observed_RVs=observed)
    return view


class GraphModel(Model):
    """The likelihood, focus and simulator of a PyMC model, for its data as they are now."""

    def __init__(
        self,
        model: pm.Model,
        focus: Any,
        random: Sequence[str] | None = None,
        potentials: Mapping[str, str] | None = None,
    ) -> None:
        self._source = model
        self._potentials, self._prior_potentials = roles.split_potentials(model, potentials)
        if not model.observed_RVs and not self._potentials:
            raise InputError(
                "The model has no data. Give at least one variable observed= values; for a "
                "coverage study, any valid values of the right shape will do."
            )
        roles.refuse_minibatches(model)
        self.data = tuple(observed_data(model, rv) for rv in model.observed_RVs)
        self.observed_names = tuple(rv.name for rv in model.observed_RVs)
        self.observed_axes = tuple(
            axes_of(model, name, data.shape)
            for name, data in zip(self.observed_names, self.data, strict=True)
        )
        self.is_discrete = all(data.dtype.kind == "i" for data in self.data)
        values = starting_values(model)
        expression, self.focus_name = (
            (pt.zeros(()), "") if focus is None else resolve_focus(model, focus, values)
        )

        inputs = [v for rv in model.observed_RVs for v in rv.owner.inputs] + self._potentials
        if effects := roles.random_effects(model, inputs, values, random):
            raise UnsupportedModelError(
                f"{list_names([rv.name for rv in effects])} acts as a random effect, which cannot "
                "be integrated out yet. Write the marginal likelihood (pm.MvNormal), or pass "
                "random=() to estimate the effects as fixed parameters."
            )
        self._free = sources(inputs, model.free_RVs)
        self.spare_names = tuple(rv.name for rv in model.free_RVs if rv not in self._free)
        if absent := [rv for rv in sources([expression], model.free_RVs) if rv not in self._free]:
            raise NotIdentifiedError(
                f"The focus {self.focus_name!r} involves {absent[0].name!r}, which does not enter "
                "the likelihood. Choose a function of parameters that the data depend on."
            )
        self.space = Space(tuple(self._parameter(rv, values) for rv in self._free))
        self._check_size()
        self.initial = _initial(self.space, [values[rv] for rv in self._free])

        self.theta = [_placeholder(rv) for rv in self._free]
        self._values = [_placeholder(rv) for rv in model.observed_RVs]
        self._placeholders = dict(
            zip([*self._free, *model.observed_RVs], [*self.theta, *self._values], strict=True)
        )
        self.terms = [
            Term(rv.name, self._given_others(rv), value, data, self.theta)
            for rv, value, data in zip(model.observed_RVs, self._values, self.data, strict=True)
        ]
        self._extras = [potential.sum() for potential in self._rewired(self._potentials)]
        self.loglik = self._of_data(pt.add(*[t.logp.sum() for t in self.terms], *self._extras, 0.0))
        self.focus = translate(self.theta, pt.cast(self._rewired([expression])[0], "float64"))
        self.kink = next((term.name for term in self.terms if term.corners), None)
        self.moving_support = next((t.name for t in self.terms if t.has_moving_support), None)
        self.notes = ()
        if not self.data:
            # A likelihood made only of Potentials still needs something to carry a batch axis.
            self.data = (np.zeros(1),)
        self._refuse_hidden_constraints()

    def _parameter(self, rv: Variable, values: dict[Variable, Array]) -> Parameter:
        return read_parameter(self._source, rv, values)

    def _rewired(self, outputs: list[Variable]) -> list[Variable]:
        return clone_replace(outputs, self._placeholders) if outputs else []

    def _given_others(self, rv: Variable) -> Variable:
        others = {old: new for old, new in self._placeholders.items() if old is not rv}
        return clone_replace([rv], others)[0]

    def _of_data(self, outputs: Variable, *more: Variable) -> Function:
        return translate([*self.theta, *(self._values or [pt.dvector()]), *more], outputs)

    def _check_size(self) -> None:
        count = self.space.size
        if count > MAX_PARAMETERS or count * self.size > MAX_WORK:
            raise UnsupportedModelError(
                f"The model has {count:,} parameters and {self.size:,} observed values. The limits "
                f"are {MAX_PARAMETERS:,} parameters and {MAX_WORK:,} for the product of the two. "
                "Aggregate the data, or treat a long vector as a random effect."
            )

    def _refuse_hidden_constraints(self) -> None:
        """A prior Potential that excludes values is a support, which the bounds cannot show."""
        for potential in self._prior_potentials:
            if set(sources([potential], self._source.free_RVs)) - set(self._free):
                continue
            function = self._of_data(self._rewired([potential])[0].sum())
            rng = np.random.default_rng(0)
            frame = Frame.at(self.space, self.initial, np.ones(self.space.size))
            z = rng.standard_normal((256, frame.size)) * np.geomspace(0.1, 1e4, 256)[:, None]
            z = np.clip(z, -3 * frame.longest_step, 3 * frame.longest_step)
            data = tuple(np.broadcast_to(x, (len(z), *x.shape)) for x in self.data)
            if np.isneginf(kernels.values(function, frame, z, data, cost=self.size)).any():
                raise UnsupportedModelError(
                    f"The Potential {potential.name!r} rules some parameter values out. Build that "
                    "constraint into the parameters instead: by bounded priors, an ordered "
                    "transform, or a positive gap."
                )

    @cached_property
    def predictors(self) -> Function:
        slots = [slot for term in self.terms for slot in distributions.slots(term.rv)]
        moving = [slot for slot in slots if sources([slot], self.theta)]
        if self._potentials:
            # A Potential is one number however many parameters it identifies.
            moving += sources(self._extras, self.theta)
        return self._of_data(pt.concatenate([pt.cast(x, "float64").ravel() for x in moving]))

    @cached_property
    def softened(self) -> Function:
        softness = pt.dscalar()
        parts = [term.softened(softness) for term in self.terms]
        return self._of_data(pt.add(*parts, *self._extras, 0.0), softness)

    def _require_design(self, need: str) -> None:
        if cause := design.obstacle(self._source, self.terms, self._potentials):
            raise NotApplicableError(
                f"{need}: {cause}. The profile and Wald methods, and flat or declared priors, "
                "need only the likelihood."
            )

    @cached_property
    def expectation(self) -> Expectation:
        self._require_design("The expected information cannot be had")
        if self.moving_support:
            raise NotApplicableError(
                f"The support of {self.moving_support!r} depends on the parameters, so the model "
                "has no Fisher information, which r* and the Jeffreys and reference priors need."
            )
        return expectation(self.terms)

    @cached_property
    def counts(self) -> Counts | None:
        self._require_design("The distribution of the data is unknown")
        return read_counts(self.terms)

    @cached_property
    def _simulator(self) -> Simulator:
        self._require_design("Data cannot be simulated")
        return Simulator(self.terms, self.theta)

    def simulate(self, theta: Sequence[Array], count: int, rng: np.random.Generator) -> Data:
        return self._simulator(theta, count, rng)

    @cached_property
    def declared_prior(self) -> Function:
        factors = [v for rv in self._free for v in rv.owner.inputs] + self._prior_potentials
        outside = sources(factors, [*self._source.free_RVs, *self._source.observed_RVs])
        if outside := [rv for rv in outside if rv not in self._free]:
            raise NotApplicableError(
                f"The declared prior involves {outside[0].name!r}, which is not a parameter of the "
                "likelihood. Fix it at a value, or sample this posterior with pm.sample."
            )
        parts = [
            log_density(self._given_others(rv), value).sum()
            for rv, value in zip(self._free, self.theta, strict=True)
        ]
        parts += [potential.sum() for potential in self._rewired(self._prior_potentials)]
        return translate(self.theta, pt.add(*parts, 0.0))

    @property
    def has_proper_prior(self) -> bool:
        vague = any(
            distributions.family(rv) in ("Flat", "HalfFlat") or distributions.is_custom(rv)
            for rv in self._free
        )
        return not vague and not self._prior_potentials

    @cached_property
    def description(self) -> list[str]:
        return describe(self._source, self.space)

    def lifted(self, coordinate: int) -> "GraphModel":
        other = copy.copy(self)
        other.space = self.space.lifted(coordinate)
        return other

    def is_scale(self, position: int) -> bool:
        spreads = [slot for term in self.terms for slot in _spreads(term.rv)]
        return bool(sources(spreads, [self.theta[position]]))

    def explain_impossible(self, theta: Sequence[Array]) -> str:
        frame = Frame.at(self.space, self.space.unconstrain(theta), np.ones(self.space.size))
        data = tuple(values[None] for values in self.data)
        given = dict(zip([*self.theta, *self._values], [*theta, *self.data], strict=False))
        for term in self.terms:
            for slot in distributions.slots(term.rv):
                if np.isnan(evaluate([slot], given)[0]).any():
                    return (
                        f"A parameter of {term.name!r} is NaN wherever it was tried. Check its "
                        "covariates for missing values, and give initval= where it is valid."
                    )
            each = kernels.values(self._of_data(term.logp), frame, np.zeros((1, frame.size)), data)
            bad = ~np.isfinite(each[0])
            if bad.any() and not (bad.all() and bad.size > 1):
                fault = "has no finite likelihood at any parameter value tried"
                return describe_bad_data(term.name, term.data, bad, fault)
            if bad.any():
                return (
                    f"The data of {term.name!r} have no finite likelihood at any parameter value "
                    "tried. Check them against its support, and give initval= where it is valid."
                )
        return "The likelihood is not finite at any value tried. Give initval= where it is."


def _placeholder(rv: Variable) -> Variable:
    return rv.type(name=rv.name)


def _initial(space: Space, theta: list[Array]) -> Array:
    u = space.unconstrain(theta)
    return np.where(np.isfinite(u), u, np.nan_to_num(3 * np.sign(u)))


def _spreads(rv: Variable) -> list[Variable]:
    """The parameters of a distribution other than its mean or location."""
    name = distributions.family(rv)
    if name == "Truncated":
        return _spreads(distributions.base(rv))
    found = []
    for position, argument in enumerate(distributions.arguments(rv)):
        if distributions.is_random(argument):
            found += _spreads(argument)
        elif position not in LOCATIONS.get(name, ()):
            found.append(argument)
    return found
