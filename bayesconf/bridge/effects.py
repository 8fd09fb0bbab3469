"""Random effects, rewritten in standard coordinates and integrated out of the likelihood."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.graph.basic import Variable, equal_computations

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, is_affine, op_name, sources
from bayesconf.bridge.series import residuals
from bayesconf.bridge.terms import Term, by_element, log_density
from bayesconf.bridge.translate import translate
from bayesconf.errors import UnsupportedModelError
from bayesconf.likelihood.blocks import Layout
from bayesconf.likelihood.marginal import NODES, Marginal
from bayesconf.likelihood.problem import list_names
from bayesconf.likelihood.sparsity import sparsity

MAX_EFFECTS = 200_000
#: The most effects that may be tied together, and that times observations times parameters.
MAX_TIED, MAX_WORK = 1000, 200_000_000


def _factor(covariance: Variable) -> Variable:
    """A square root, which is the user's own if they gave one; it then survives singularity."""
    if op_name(covariance) == "DimShuffle" and not covariance.owner.op.is_transpose:
        return covariance.owner.op(_factor(covariance.owner.inputs[0]))
    if op_name(covariance) in ("Dot", "Blockwise", "Matmul") and len(covariance.owner.inputs) == 2:
        left, right = covariance.owner.inputs
        is_square = left.type.shape[-1] == left.type.shape[-2]
        if is_square and equal_computations([left.mT], [right]):
            return left
    return pt.linalg.cholesky(covariance)


def _from_normals(rv: Variable, v: Variable) -> Variable | None:
    """The variable as a function of independent standard normals, if it is one."""
    name, p = distributions.family(rv), distributions.arguments(rv)
    if distributions.is_custom(rv):
        return None
    if name in ("Normal", "LogNormal"):
        return pt.exp(p[0] + p[1] * v) if name == "LogNormal" else p[0] + p[1] * v
    if name == "MvNormal":
        return p[0] + (_factor(p[1]) @ v[..., None])[..., 0]
    if name == "ZeroSumNormal":
        for axis in range(-rv.owner.op.ndim_supp, 0):
            v = v - v.mean(axis, keepdims=True)
        return p[0] * v
    if name == "RandomWalk" and rv.owner.op.ndim_supp == 1:
        parts = [_from_normals(p[0], v[..., :1]), _from_normals(p[1], v[..., 1:])]
        return None if None in parts else pt.concatenate(parts, axis=-1).cumsum(-1)
    return None


def _standardised(term: Term, transform: Any, v: Variable) -> tuple[Variable, Variable | None]:
    """The effect as a function of v, and the log density of v unless that is standard normal.

    A scale that multiplies v can go to zero, where a centred density would lose every digit.
    """
    rv, name = term.rv, distributions.family(term.rv)
    is_ordered = "ordered" in getattr(transform, "name", "") or hasattr(transform, "transform_list")
    if is_ordered:
        raise UnsupportedModelError(
            f"The random effect {term.name!r} is ordered, so its density is not the declared one. "
            "Remove the transform, or pass random=() to estimate it."
        )
    if (value := _from_normals(rv, v)) is not None:
        return value, None
    if name in ("StudentT", "Logistic"):
        *shape, centre, scale = distributions.arguments(rv)
        standard = distributions.redrawn(rv.owner.op, [*shape, pt.zeros(v.type.shape), 1.0])
        return centre + scale * v, _density(standard, v)
    if transform is None:
        return term.data + v, _density(rv, term.data + v)
    line = v + np.nan_to_num(_start(term, transform), posinf=0, neginf=0)
    value = transform.backward(line, *rv.owner.inputs)
    return value, _density(rv, value) + transform.log_jac_det(line, *rv.owner.inputs)


def _start(term: Term, transform: Any) -> Array:
    line = transform.forward(pt.as_tensor(term.data), *term.rv.owner.inputs)
    if sources([line], term.theta):
        return np.zeros(term.data.shape)
    return np.asarray(evaluate([line])[0])


def _free_shape(term: Term, transform: Any) -> tuple[int, ...]:
    is_plain = transform is None or distributions.family(term.rv) == "ZeroSumNormal"
    return term.shape if is_plain else _start(term, transform).shape


def _density(rv: Variable, x: Variable) -> Variable:
    value = rv.type()
    return distributions.with_slots(log_density(rv, value), {value: x})


def _joined(parts: Function, *arguments: Any) -> Tensor:
    return jnp.concatenate([part.ravel() for part in parts(*arguments)])


def _probe(parts: Function, slots: tuple[Function, ...], known: Any, v: Tensor) -> Tensor:
    """Depends on every effect that a term would involve, whatever its data."""
    found = list(parts(known, v))
    for position, function in enumerate(slots):
        each = (by_element(x, found[position].shape) for x in function(known, v))
        found[position] = sum((x for x in each if x is not None), found[position])
    return jnp.concatenate([part.ravel() for part in found])


class Effects:
    """All the random effects as one vector of standard coordinates.

    Parameters
    ----------
    latent
        Each effect with its PyMC transform. The missing elements of a term are effects too.
    inputs
        The placeholders for theta and for the data, in that order.
    point
        A generic value for every placeholder.

    Attributes
    ----------
    values
        What each effect's placeholder is, in terms of `vector`.
    are_normal
        Whether `vector` is standard normal.
    """

    def __init__(
        self,
        latent: list[tuple[Term, Any]],
        terms: list[Term],
        extras: list[Variable],
        inputs: list[Variable],
        point: Mapping[Variable, Array],
    ) -> None:
        gaps = [term.gaps[1] for term in terms if term.gaps]
        self.names = [term.name for term, _ in latent] + [gap.name for gap in gaps]
        _refuse_irregular([term for term, _ in latent], terms, gaps)
        shapes = [_free_shape(term, transform) for term, transform in latent]
        shapes += [point[gap].shape for gap in gaps]
        sizes = [int(np.prod(shape)) for shape in shapes]
        self.size = sum(sizes)
        self._require(self.size <= MAX_EFFECTS, f"are {self.size:,} values, above {MAX_EFFECTS:,}")
        self.vector = pt.tensor("effects", dtype="float64", shape=(self.size,))
        ends = np.cumsum([0, *sizes]).tolist()
        pieces = [self.vector[ends[i] : ends[i + 1]].reshape(x) for i, x in enumerate(shapes)]
        self.values = {
            gap: point[gap] + v for gap, v in zip(gaps, pieces[len(latent) :], strict=True)
        }
        priors, self.are_normal, is_normal = (
            [],
            not gaps,
            not sources(extras, [t.value for t, _ in latent]),
        )
        for (term, transform), v in zip(latent, pieces, strict=False):
            value, prior = _standardised(term, transform, v)
            self.values[term.value] = self.within(value)
            self.are_normal &= prior is None
            is_normal &= prior is None or (transform is None and self._is_normal(term))
            priors.append(-(v**2 + np.log(2 * np.pi)) / 2 if prior is None else prior)
        is_normal &= all(map(self._is_normal, terms))

        outputs = [self.within(x) for x in [*(term.logp for term in terms), *extras, *priors]]
        parts = translate([*inputs, self.vector], outputs)
        slots = tuple(
            translate([*inputs, self.vector], [self.within(x) for x in self._moved(term)])
            for term in terms
        )
        self.generic = np.random.default_rng(0).uniform(0.01, 0.1, self.size)
        self.count = sum(map(np.size, evaluate(outputs, {**point, self.vector: self.generic})))
        known = tuple(point[x] for x in inputs)
        pattern = sparsity(Partial(_probe, parts, slots), known, self.generic, self.count)
        self.layout = Layout.of(pattern, np.repeat(np.arange(len(sizes)), sizes))
        nodes = 1 if is_normal or self.layout.border else NODES.get(self.layout.width, 1)
        self.loglik = Marginal(Partial(_joined, parts), self.layout, nodes, is_normal)

    def within(self, output: Variable) -> Variable:
        return distributions.with_slots(output, self.values) if self.values else output

    def _moved(self, term: Term) -> list[Variable]:
        return [x for x in distributions.slots(term.rv) if sources([x], self.values)]

    def _is_normal(self, term: Term) -> bool:
        if not sources([term.logp], self.values):
            return True
        found = None if term.censoring else residuals(term.rv, term.whole)
        return found is not None and is_affine(self.within(found), [self.vector])

    def _require(self, condition: bool, fault: str) -> None:
        if not condition:
            raise UnsupportedModelError(
                f"The random effects {list_names(self.names)} {fault}, the limit. Use fewer "
                "levels or a shorter series, or sample this model with pm.sample."
            )

    def check_size(self, parameters: int) -> None:
        tied = self.layout.width + self.layout.border
        self._require(tied <= MAX_TIED, f"tie {tied:,} values together, above {MAX_TIED:,}")
        work = tied * max(self.count, self.layout.padding.size) * parameters
        self._require(work <= MAX_WORK, f"need {work:,} numbers for one fit, above {MAX_WORK:,}")

    @property
    def note(self) -> str:
        how = "by Laplace's approximation"
        if self.loglik.is_normal:
            how = "exactly (Laplace's method, in a linear normal model)"
        elif self.loglik.nodes > 1:
            how = f"by adaptive Gauss-Hermite quadrature, with {self.loglik.nodes} nodes per effect"
        plural = "s {} are" if len(self.names) > 1 else " {} is"
        return f"The random effect{plural.format(list_names(self.names))} integrated out {how}."


def _refuse_irregular(latent: list[Term], terms: list[Term], gaps: list[Variable]) -> None:
    for value in [*(term.value for term in latent), *gaps]:
        if not value.dtype.startswith("float"):
            raise UnsupportedModelError(
                f"The latent variable {value.name!r} is discrete. Sum it out in the model, with "
                "pm.Mixture or a zero-inflated distribution, or leave out incomplete rows."
            )
    values = [term.value for term in latent]
    for term in [*latent, *terms]:
        moved = term in latent or sources([term.logp], values)
        if moved and (term.corners or (term not in latent and term.has_moving_support)):
            raise UnsupportedModelError(
                f"The density of {term.name!r} has a corner or an edge in the random effects, so "
                "they cannot be integrated out accurately. Use a smooth one, such as pm.StudentT."
            )
