"""The focus as a function of the working coordinates: its range, and its level sets."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array, Function
from bayesconf.errors import InputError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import dot
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import maximize
from bayesconf.results.scale import Scale


@dataclass(frozen=True)
class Focus:
    """The focus psi, handled through t: psi mapped from its range onto the real line.

    Many foci are linear in z once so mapped (an element, a rate ratio, a gamma mean), and
    their level sets then cost nothing.
    """

    function: Function
    frame: Frame
    scale: Scale
    #: Which coordinates of u the focus depends on.
    involved: Array
    #: ``(offset, slope)`` if t is linear in z.
    plane: tuple[float, Array] | None

    @classmethod
    def of(cls, model: Model, frame: Frame, scale: Scale | None = None) -> "Focus":
        rng = np.random.default_rng(0)
        involved = _involved(model, frame, rng)
        scale = scale or _declared_scale(model, frame, involved, rng)
        scale = scale or _range(model, frame, involved, rng)
        return cls(model.focus, frame, scale, involved, _plane(model, frame, scale, rng))

    def value(self, z: Array) -> Array:
        return kernels.values(self.function, self.frame, z)

    def line(self, z: Array) -> Array:
        if self.plane is not None:
            return np.asarray(self.plane[0] + z @ self.plane[1])
        return np.asarray(self.scale.to_line(self.value(z)))

    def gradient(self, z: Array) -> tuple[Array, Array]:
        """t and its gradient."""
        if self.plane is not None:
            return self.line(z), np.broadcast_to(self.plane[1], z.shape)
        psi, gradient = kernels.gradients(self.function, self.frame, z)
        t = self.scale.to_line(psi)
        with np.errstate(invalid="ignore", over="ignore"):
            return t, gradient * np.exp(-self.scale.log_slope(t))[:, None]

    def derivatives(self, z: Array) -> tuple[Array, Array, Array | None]:
        """t, its gradient and its Hessian."""
        if self.plane is not None:
            return *self.gradient(z), None
        psi, gradient, hessian = kernels.derivatives(self.function, self.frame, z)
        if self.scale.is_linear:
            return psi, gradient, hessian
        t = self.scale.to_line(psi)
        with np.errstate(invalid="ignore", over="ignore"):
            shrink = np.exp(-self.scale.log_slope(t))[:, None]
            gradient = gradient * shrink
            outer = (self.scale.bend(t)[:, None] * gradient)[:, :, None] * gradient[:, None, :]
            return t, gradient, hessian * shrink[:, :, None] - outer

    def normals(self, z: Array, target: Array) -> tuple[Array, Array | None]:
        return self.derivatives(z)[1:]

    def apex(self, z: Array) -> tuple[Array, Array] | None:
        """c and M, if near z the focus is a power of the length (z - c)' M (z - c), like a norm."""
        linear = np.flatnonzero(~self.frame.is_curved)
        if self.plane is not None or self.scale.is_linear or len(linear) < 2:
            return None
        _, gradient, hessian = self.derivatives(z[None])
        assert hessian is not None
        slope, bend = gradient[0, linear], hessian[0][np.ix_(linear, linear)]
        if not np.isfinite(bend).all():
            return None
        degree = -slope @ np.linalg.pinv(bend, 1e-10, hermitian=True) @ slope
        if abs(degree) < 1e-3:
            return None
        own = np.sign(degree) * (bend + 2 / degree * np.outer(slope, slope))
        values = np.linalg.eigvalsh(own)
        centre, metric = z.copy(), np.zeros((len(z), len(z)))
        centre[linear] -= np.sign(degree) * np.linalg.pinv(own, 1e-10, hermitian=True) @ slope
        metric[np.ix_(linear, linear)] = own / values[-1]
        t = self.line(np.stack([z, centre + 1e-3 * (z - centre)]))
        is_power = abs(t[1] - t[0] - degree * np.log(1e-3)) < 0.1 * abs(degree)
        is_length = values[0] > -1e-8 * values[-1] and values[-2] > 1e-8 * values[-1]
        return (centre, metric) if is_power and is_length else None

    def retract(self, z: Array, target: Array) -> Array:
        """Move each point along the gradient until t equals its target; NaN if it never does."""
        if self.plane is not None:
            slope = self.plane[1]
            return np.asarray(z + (target - self.line(z))[:, None] * (slope / (slope @ slope)))
        result = np.full_like(z, np.nan)
        rows = np.arange(len(z))
        base, step, gap = z.copy(), np.zeros_like(z), np.full(len(z), np.inf)
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            for _ in range(60):
                if not len(rows):
                    break
                trial = base[rows] + step[rows]
                t, gradient = self.gradient(trial)
                miss = target[rows] - t
                # Towards a bound, a Newton step in t overshoots where one in psi does not.
                toward = np.sign(miss) * -np.expm1(-np.minimum(np.abs(miss), 12))
                wanted = np.where(miss * self.scale.bend(t) < -0.01, toward, miss)
                move = gradient * (wanted / dot(gradient, gradient))[:, None]
                size = np.asfortranarray(np.abs(move) / (1 + np.abs(trial))).max(axis=1)
                closer = (np.abs(miss) < gap[rows]) & np.isfinite(size)
                # The last correction is taken on trust; what remains is its square.
                arrived = closer & (size < 1e-7) & (np.abs(miss) < 1e-4 * (1 + np.abs(t)))
                arrived |= np.abs(miss) <= 4e-16 * np.abs(t)
                arrived |= ~closer & (size < 1e-5) & (np.abs(miss) < 1e-3 * (1 + np.abs(t)))
                result[rows[arrived]] = trial[arrived] + np.nan_to_num(move[arrived])
                rows, trial, move = rows[~arrived], trial[~arrived], move[~arrived]
                closer, size, miss = closer[~arrived], size[~arrived], miss[~arrived]
                step[rows] = np.where(
                    closer[:, None], move * np.minimum(1, 5 / size)[:, None], 0.3 * step[rows]
                )
                base[rows[closer]], gap[rows[closer]] = trial[closer], np.abs(miss[closer])
                back = rows[~closer]
                closer[~closer] = (np.abs(step[back]) > 1e-15 * np.abs(base[back])).any(axis=1)
                rows = rows[np.isfinite(gap[rows]) & closer]
        return result


def axis_frame(frame: Frame) -> Frame:
    """A frame whose axes are those of u."""
    units = np.linalg.norm(frame.basis, axis=1)
    return Frame(frame.space, frame.origin, np.diag(units)[:, frame.axes], frame.axes)


def _involved(model: Model, frame: Frame, rng: np.random.Generator) -> Array:
    axial = axis_frame(frame)
    points = rng.standard_normal((8, frame.size)) * np.geomspace(0.1, 300, 8)[:, None]
    points[0] = 0.0
    points = np.clip(points, -3 * axial.longest_step, 3 * axial.longest_step)
    psi, gradient = kernels.gradients(model.focus, axial, points)
    if not np.isfinite(psi[:4]).any():
        raise InputError(
            f"The focus {model.focus_name!r} is not finite near the fitted parameters. "
            "Check its formula, and the supports of the variables in it."
        )
    involved = np.zeros(frame.space.size, dtype=bool)
    involved[frame.axes] = (np.nan_to_num(gradient) != 0).any(axis=0)
    if not involved.any():
        raise InputError(
            f"The focus {model.focus_name!r} has no gradient in the parameters. Choose a "
            "differentiable function of them; for the probability of an event such as a > b, "
            "take a - b as the focus and evaluate the result's cdf."
        )
    return involved


def _declared_scale(
    model: Model, frame: Frame, involved: Array, rng: np.random.Generator
) -> Scale | None:
    """The declared interval, if the focus is one element of a variable with interval bounds."""
    if involved.sum() != 1:
        return None
    coordinate = int(np.flatnonzero(involved)[0])
    scale = frame.space.scale_of(coordinate)
    if scale is None:
        return None
    points = _probes(frame, involved, rng)[0]
    psi = kernels.values(model.focus, frame, points)
    element = scale.from_line(frame.unconstrained(points)[:, coordinate])
    return scale if np.allclose(psi, element, rtol=1e-9, atol=0) else None


def _probes(frame: Frame, involved: Array, rng: np.random.Generator) -> list[Array]:
    """Points in z at moderate, at extreme and at still more extreme values of u."""
    space, count = frame.space, 192
    units = np.linalg.norm(frame.basis, axis=1)
    shape = (count, space.size)
    # Each coordinate stays put, goes to zero, or goes far; either alone or all alike.
    signs = np.where(rng.random((count, 1)) < 0.3, rng.choice([-1, 1], (count, 1)), 0)
    signs = np.where(signs == 0, rng.choice([-1, 1], shape), signs)
    moving = rng.random(shape) < rng.choice([1 / involved.sum(), 0.5, 1.0], (count, 1))
    resting = np.where(rng.random((count, 1)) < 0.6, frame.origin, 0.0)
    depth = np.where(rng.random((count, 1)) < 0.5, rng.random(shape), 1.0)
    batches = []
    for far in (4.0, 45.0, 110.0):
        distance = np.where(space.is_curved, far * depth, units * np.exp(far * depth))
        u = np.where(moving, resting + signs * distance, resting)
        u[0] = 0.0
        batches.append(frame.coordinates(np.where(involved, u, frame.origin)))
    return batches


def _range(model: Model, frame: Frame, involved: Array, rng: np.random.Generator) -> Scale:
    """Find the infimum and supremum of the focus, by probing and then by optimising."""
    frame = axis_frame(frame)
    probes = _probes(frame, involved, rng)
    seen = [kernels.values(model.focus, frame, points) for points in probes]
    close = kernels.values(model.focus, frame, rng.standard_normal((32, frame.size)))
    centre = np.nanmedian(close)
    spread = np.nanmedian(np.abs(close - centre)) + 1e-300
    ends = []
    for sign in (-1.0, 1.0):
        heights = [np.nan_to_num(sign * psi, nan=-np.inf, posinf=np.inf) for psi in seen]
        near = max(heights[0].max(), heights[1].max(), np.nanmax(sign * close))
        if np.isinf(near) or heights[2].max() > near + 0.05 * (near - sign * centre) + spread:
            ends.append(sign * np.inf)
            continue

        def objective(z: Array, rows: Array, sign: float = sign) -> kernels.Derivatives:
            value, gradient, hessian = kernels.derivatives(model.focus, frame, z)
            factor = sign / spread
            return factor * (value - centre), factor * gradient, factor * hessian

        end = float(max(near, heights[2].max()))
        if end != 0:
            start = np.stack([np.zeros(frame.size), probes[0][heights[0].argmax()]])
            found = maximize(objective, start, frame.longest_step, iterations=60)
            reached = np.nan_to_num(sign * kernels.values(model.focus, frame, found.z), nan=-np.inf)
            if reached.max() - sign * centre > 1e4 * (end - sign * centre):
                end = np.inf
            end = max(end, reached.max())
        ends.append(0.0 if abs(end) < 1e-7 * spread else sign * float(f"{end:.12g}"))
    return Scale(*ends)


def _plane(
    model: Model, frame: Frame, scale: Scale, rng: np.random.Generator
) -> tuple[float, Array] | None:
    t0, slope = Focus(model.focus, frame, scale, np.empty(0), None).gradient(
        np.zeros((1, frame.size))
    )
    if not np.isfinite(t0 + slope).all():
        return None
    points = rng.standard_normal((64, frame.size)) * np.geomspace(0.3, 1e6, 64)[:, None]
    points = np.clip(points, -3 * frame.longest_step, 3 * frame.longest_step)
    psi = kernels.values(model.focus, frame, points)
    predicted = t0[0] + points @ slope[0]
    # Compared as psi, since t has few digits left next to a bound.
    slack = 1e-10 * (np.abs(points) @ np.abs(slope[0]) + np.abs(t0[0]))
    low, high = scale.from_line(predicted - slack), scale.from_line(predicted + slack)
    with np.errstate(invalid="ignore"):
        margin = np.nan_to_num(1e-13 * np.abs(psi), posinf=0.0)
        agrees = (psi >= low - margin) & (psi <= high + margin)
    return (float(t0[0]), slope[0]) if agrees.all() else None
