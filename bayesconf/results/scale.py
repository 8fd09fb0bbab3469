"""The increasing map from an interval onto the real line."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesconf._types import Tensor


@dataclass(frozen=True)
class Scale:
    """Identity, logarithm or logit, according to which ends of the interval are finite.

    The maps take the array module, so that JAX can trace them.
    """

    lower: float = -np.inf
    upper: float = np.inf

    @property
    def is_linear(self) -> bool:
        return bool(np.isinf(self.lower) and np.isinf(self.upper))

    def to_line(self, x: Tensor, xp: Any = np) -> Tensor:
        """Map x to the line; the ends, and anything beyond them, map to infinity."""
        x = xp.asarray(x, dtype=float)
        if self.is_linear:
            return x
        with np.errstate(divide="ignore", invalid="ignore"):
            left = xp.log(xp.maximum(x - self.lower, 0)) if np.isfinite(self.lower) else 0.0
            right = xp.log(xp.maximum(self.upper - x, 0)) if np.isfinite(self.upper) else 0.0
            return left - right

    def from_line(self, t: Tensor, xp: Any = np) -> Tensor:
        if self.is_linear:
            return t
        with np.errstate(over="ignore"):
            if np.isinf(self.upper):
                return self.lower + xp.exp(t)
            if np.isinf(self.lower):
                return self.upper - xp.exp(-t)
            width = self.upper - self.lower
            near = xp.exp(xp.where(t < 0, t, -t))
            near = width * near / (1 + near)
            return xp.where(t < 0, self.lower + near, self.upper - near)

    def log_slope(self, t: Tensor, xp: Any = np) -> Tensor:
        """The logarithm of dx/dt."""
        if self.is_linear:
            return xp.zeros_like(t)
        if np.isinf(self.upper):
            return t
        if np.isinf(self.lower):
            return -t
        return np.log(self.upper - self.lower) - xp.logaddexp(0, t) - xp.logaddexp(0, -t)

    def bend(self, t: Tensor) -> Tensor:
        """The derivative of `log_slope`."""
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            return -np.tanh(t / 2)
        return np.full_like(t, float(np.isfinite(self.lower)) - float(np.isfinite(self.upper)))

    def reach(self, centre: Tensor, spread: Tensor) -> tuple[Tensor, Tensor]:
        """The furthest points of the line worth a visit; they stand in for the interval's ends."""
        if self.is_linear:
            far = 1e8 * spread + 1e3 * np.abs(centre)
            return centre - far, centre + far
        low, high = np.minimum(centre, 0) - 36.0, np.maximum(centre, 0) + 36.0
        # Next to a bound other than zero, x itself runs out of digits.
        if np.isfinite(self.lower) and self.lower != 0:
            low = np.maximum(low, self.to_line(self.lower + 1e-12 * abs(self.lower)))
        if np.isfinite(self.upper) and self.upper != 0:
            high = np.minimum(high, self.to_line(self.upper - 1e-12 * abs(self.upper)))
        return low, high
