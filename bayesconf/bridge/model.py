"""A PyMC model, read into what the engine needs. The user's model is never changed."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Data, Function
from bayesconf.bridge import distributions
from bayesconf.bridge.bambi import from_bambi, is_bambi
from bayesconf.bridge.counts import read_counts
from bayesconf.bridge.describe import describe
from bayesconf.bridge.design import hidden_response
from bayesconf.bridge.effects import Effects
from bayesconf.bridge.expectation import UNKNOWN, added, expectation
from bayesconf.bridge.graphs import evaluate, sources, without_compiling
from bayesconf.bridge.linear import linear_model
from bayesconf.bridge.mixed import mixed_expectation
from bayesconf.bridge.reading import Reading
from bayesconf.bridge.separable import separable
from bayesconf.bridge.series import Series, held_count
from bayesconf.bridge.simulator import Simulator
from bayesconf.bridge.terms import Term, describe_bad_data, log_density
from bayesconf.bridge.translate import translate
from bayesconf.errors import InputError, NotApplicableError, UnsupportedModelError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.agreement import disagreement
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.model import Counts, Expectation, Model, unsoftened
from bayesconf.likelihood.problem import list_names
from bayesconf.likelihood.sampled import Sampled
from bayesconf.likelihood.separable import Separable

#: How many values of theta a doubtful simulator is checked at.
_CHECKS = 2


def context_model(model: Any) -> pm.Model:
    """The given model, or that of the enclosing ``with`` block."""
    found = pm.Model.get_context(error_if_none=False) if model is None else model
    if found is None:
        raise InputError("No model was given. Call this inside `with model:`, or pass model=.")
    if is_bambi(found):
        return from_bambi(found)
    if not isinstance(found, pm.Model):
        raise InputError(f"model must be a PyMC or Bambi model; got {type(found).__name__}.")
    # PyMC 5's sample_posterior_predictive lists the observed variables again, in the model itself.
    observed = [rv for rv in dict.fromkeys(found.observed_RVs) if rv in found.rvs_to_values]
    if len(observed) == len(found.observed_RVs):
        return found
    view = object.__new__(type(found))
    vars(view).update(vars(found), observed_RVs=observed)
    return view


class GraphModel(Reading, Model):
    """The likelihood, focus and simulator of a PyMC model, for its data as they are now."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """The arguments are those of `Reading`."""
        with without_compiling():
            super().__init__(*arguments, **options)
        self.is_discrete = all(term.data.dtype.kind == "i" for term in self.terms)
        self.effects = None
        if self.latent or any(term.gaps for term in self.terms):
            transforms = self.source.rvs_to_transforms
            latent = [(term, transforms.get(self.source[term.name])) for term in self.latent]
            self.effects = Effects(latent, self.terms, self._extras, self._inputs, self.point)
            self.effects.check_size(self.space.size)
        self.kink = next((term.name for term in self.terms if term.corners), None)
        self.moving_support = next((t.name for t in self.terms if t.has_moving_support), None)
        #: The terms that are series, or that feed or are fed by observed variables.
        self._linked = [term for term in self.terms if self._link(term)]
        self.dependence = next(filter(None, map(self._link, self.terms)), None)
        self.is_recursive = bool(self._linked)
        if self.effects:
            self.dependence = f"the random effect {self.effects.names[0]!r} links them"
        self._linear = None
        if not self._linked and not self._extras:
            self._linear = linear_model(self.terms, self.effects, self.theta, self.point)
        self.loglik = self._likelihood()
        self.notes = tuple(self._notes())
        self._checked: list[bytes] = []
        self._refuse_hidden_constraints()

    def _likelihood(self) -> Function:
        if self._linear:
            return self._linear.likelihood()
        return self.effects.loglik if self.effects else self._of_data(self._total(self.terms))

    def _total(self, terms: list[Term]) -> Variable:
        return pt.add(*[term.logp.sum() for term in terms], *self._extras, 0.0)

    def _parents(self, term: Term) -> list[Variable]:
        return sources(distributions.slots(term.rv), [other.value for other in self.terms])

    def _link(self, term: Term) -> str | None:
        parents = self._parents(term)
        if distributions.family(term.rv) in distributions.SERIES or term.value in parents:
            return f"{term.name!r} is a time series"
        if parents:
            return f"{term.name!r} depends on {parents[0].name!r}"
        if child := next((t for t in self.terms if term.value in self._parents(t)), None):
            return f"{child.name!r} depends on {term.name!r}"
        is_custom = distributions.is_custom(term.rv) and not term.rv.owner.op.ndim_supp
        if is_custom and not term.is_elementwise(self.point):
            return f"the logp of {term.name!r} is not one term for each observation"
        return None

    def _notes(self) -> Iterator[str]:
        if self.effects:
            yield self.effects.note
        for term in self.terms:
            if term.censoring:
                yield term.censoring.note(term.name)
            if term.value in self._parents(term):
                yield f"Replicates of {term.name!r} are recursive, from the observed start."
            if distributions.family(term.rv) in ("AutoRegressive", "RandomWalk"):
                is_held = held_count(term) and self._series is not None
                how = "as observed" if is_held else "drawn from its init_dist"
                yield f"Replicates of {term.name!r} start from initial values {how}."
        for rv in self._centred:
            yield f"{rv.name!r} is Bambi's intercept for centred predictors, not the usual one."

    @property
    def cost(self) -> int:
        if self.effects and not self._linear:
            return self.effects.count * self.effects.loglik.passes
        return self.size

    def _refuse_hidden_constraints(self) -> None:
        """A prior Potential that excludes values is a support, which the bounds cannot show."""
        for potential in self._prior_potentials:
            if set(sources([potential], self.source.free_RVs)) - set(self._free):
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

    def _typical(self, output: Variable) -> Variable:
        """With the random effects at generic values."""
        if self.effects is None:
            return output
        values = pt.as_tensor(np.random.default_rng(0).standard_normal(self.effects.size))
        return distributions.with_slots(self.effects.within(output), {self.effects.vector: values})

    @cached_property
    def predictors(self) -> Function:
        slots = [
            slot for term in [*self.terms, *self.latent] for slot in distributions.slots(term.rv)
        ]
        moving = [slot for slot in map(self._typical, slots) if sources([slot], self.theta)]
        if self.potentials:
            # A Potential is one number however many parameters it identifies.
            moving += sources(self._extras, self.theta)
        return self._of_data(pt.concatenate([pt.cast(x, "float64").ravel() for x in moving]))

    @cached_property
    def separable(self) -> tuple[Separable, ...]:
        if self.effects or self._linear or self._extras:
            return ()
        parts = [separable(t.logp, self.theta, self.observed, self.space) for t in self.terms]
        return () if None in parts else tuple(filter(None, parts))

    @cached_property
    def softened(self) -> Function:
        if self.effects:
            return unsoftened(self.loglik)
        softness = pt.dscalar()
        parts = [term.softened(softness) for term in self.terms]
        return self._of_data(pt.add(*parts, *self._extras, 0.0), softness)

    @cached_property
    def _undesigned(self) -> str | None:
        """Why the model does not say how its data arose, if it says only how likely they are."""
        if self.potentials:
            return (
                f"the Potential {self.potentials[0].name!r} is part of the likelihood, but does "
                "not say how its data arise. Write it as an observed variable (pm.Censored, "
                "pm.CustomDist)"
            )
        return self._obstacle or hidden_response(self.source, self.terms)

    def _require_design(self, need: str) -> None:
        if self._undesigned:
            raise NotApplicableError(
                f"{need}: {self._undesigned}. The profile and Wald methods, and flat or declared "
                "priors, need only the likelihood."
            )

    @property
    def is_plain(self) -> bool:
        """Whether PyMC's own forward draws would be true replicates."""
        return not (self._undesigned or self._has_lags or any(t.censoring for t in self.terms))

    @cached_property
    def _series(self) -> Series | None:
        if self.effects or not self._linked:
            return None
        return Series.of(self._linked, tuple(self.point[x] for x in self.theta))

    @cached_property
    def expectation(self) -> Expectation:
        self._require_design("The expected information cannot be had")
        if self.moving_support:
            raise NotApplicableError(
                f"The support of {self.moving_support!r} depends on the parameters, so the model "
                "has no Fisher information, which r* and the Jeffreys and reference priors need."
            )
        if self._linear:
            return self._linear.expectation()
        found, point = None, self.point
        is_walk = all(distributions.family(t.rv) == "RandomWalk" for t in self._linked)
        if self.effects and not self._linked:
            found = mixed_expectation(self.effects, self.terms, self.theta, point)
        elif (series := self._series) is not None:
            functions = Partial(Series.cross, series), Partial(Series.diagonal, series)
            rest = expectation([term for term in self.terms if term not in self._linked], point)
            found = added([Expectation(*functions, series.cost, series.cost), rest])
        elif is_walk and not self.effects and not any(map(self._parents, self.terms)):
            found = expectation(self.terms, point)
        found = found or UNKNOWN
        if found.cross is not None:
            return found
        self._simulator.steps  # noqa: B018 - raises if there is no order of simulation
        sampled = Sampled(self)
        return replace(
            found, sampled=sampled, cross_cost=sampled.draws * self.cost // self.space.size
        )

    @cached_property
    def counts(self) -> Counts | None:
        self._require_design("The distribution of the data is unknown")
        return None if self.dependence else read_counts(self.terms)

    @cached_property
    def _simulator(self) -> Simulator:
        self._require_design("Data cannot be simulated")
        is_long = any(
            t.value in self._parents(t) or distributions.family(t.rv) in distributions.SERIES
            for t in self._linked
        )
        series = (self._linked, self._series) if is_long and self._series else None
        return Simulator([*self.latent, *self.terms], self.theta, self.point, series)

    def simulate(self, theta: Sequence[Array], count: int, rng: np.random.Generator) -> Data:
        self._check_simulator(theta)
        blocks = self._simulator(theta, count, rng)
        return tuple(blocks[value] for value in self.observed)

    def _check_simulator(self, theta: Sequence[Array]) -> None:
        """Try users' own samplers, and recursions, against the likelihood before trusting them."""
        if len(self._checked) >= _CHECKS:
            return
        terms = [*self.latent, *self.terms]
        doubtful = [term.name for term in terms if distributions.has_custom(term.rv)]
        doubtful += [
            t.name
            for t in terms
            if self.effects and distributions.family(t.rv) in distributions.SERIES
        ]
        doubtful += [sampler.term.name for sampler, _ in self._simulator.steps[:1]]
        u = self.space.unconstrain(theta)
        if not doubtful or not np.isfinite(u).all() or u.tobytes() in self._checked:
            return
        count = int(np.clip(2**21 // self.size, 200, 2000))
        blocks = self._simulator(theta, count, np.random.default_rng(0))
        joint = translate([*self.theta, *blocks], self._total(terms))
        frame = Frame.at(self.space, u, np.ones(self.space.size))
        if fault := disagreement(joint, frame, tuple(blocks.values()), not self.moving_support):
            raise NotApplicableError(
                f"The simulator of {list_names(doubtful)} does not agree with its likelihood: "
                f"{fault}. Make random and logp describe the same distribution, with logp "
                "normalised."
            )
        self._checked.append(u.tobytes())

    @cached_property
    def declared_prior(self) -> Function:
        factors = [v for rv in self._free for v in rv.owner.inputs] + self._prior_potentials
        outside = sources(factors, [*self.source.free_RVs, *self.source.observed_RVs])
        if outside := [rv for rv in outside if rv not in self._free]:
            raise NotApplicableError(
                f"The declared prior involves {outside[0].name!r}, which is not a parameter of the "
                "likelihood. Fix it at a value, or sample this posterior with pm.sample."
            )
        parts = [
            log_density(self.given_others(rv), value).sum()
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
        return describe(self.source, self.space)

    def lifted(self, coordinate: int) -> "GraphModel":
        other = copy.copy(self)
        other.space = self.space.lifted(coordinate)
        return other

    def is_scale(self, position: int) -> bool:
        own = [self.theta[position]]
        if self.effects and self._scales_effects(position):
            return True
        terms = [term for term in [*self.terms, *self.latent] if sources([term.rv], own)]
        return bool(terms) and not any(sources(term.centres, own) for term in terms)

    def _scales_effects(self, position: int) -> bool:
        """Whether a parameter has no influence once the effects are zero."""
        assert self.effects is not None
        slots = [self.effects.within(x) for t in self.terms for x in distributions.slots(t.rv)]
        point, own = (
            {**self.point, self.effects.vector: 0 * self.effects.generic},
            self.theta[position],
        )
        before, after = evaluate(slots, point), evaluate(slots, point | {own: 0.9 * point[own]})
        return all(map(np.array_equal, before, after))

    def explain_impossible(self, theta: Sequence[Array]) -> str:
        frame = Frame.at(self.space, self.space.unconstrain(theta), np.ones(self.space.size))
        data = tuple(values[None] for values in self.data)
        given = self.point | dict(zip(self._inputs, [*theta, *self.data], strict=True))
        for term in self.terms:
            for slot in distributions.slots(term.rv):
                if np.isnan(evaluate([slot], given)[0]).any():
                    return (
                        f"A parameter of {term.name!r} is NaN wherever it was tried. Check its "
                        "covariates for missing values, and give initval= where it is valid."
                    )
            logp = self._of_data(self._typical(term.logp))
            each = kernels.values(logp, frame, np.zeros((1, frame.size)), data)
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
