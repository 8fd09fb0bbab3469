import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, log_ndtr, ndtr

from bayesconf.results.counts import convolve, tilted_score


def binomial(n, width=None):
    return stats.binom.logpmf(np.arange(width or n + 1), n, 0.5)[None]


def test_half_corrected_and_conservative_tails_of_a_padded_batch():
    rng = np.random.default_rng(0)
    n = rng.integers(1, 30, 50)
    y, tilt = rng.integers(0, n + 1), rng.normal(size=50)
    weights = np.concatenate([binomial(each, 31) for each in n])
    law = stats.binom(n, expit(tilt))
    assert ndtr(tilted_score(weights, y, tilt)) == pytest.approx(law.sf(y) + law.pmf(y) / 2)
    expected = np.clip(0.5, law.sf(y), law.sf(y - 1))
    assert ndtr(tilted_score(weights, y, tilt, conservative=True)) == pytest.approx(expected)


def test_limits_and_far_tails():
    tilt, rows = np.array([-np.inf, 300.0, np.inf, np.nan]), np.zeros(4, dtype=int)
    z = tilted_score(binomial(20), np.array([0]), tilt, rows)
    assert z[0] == 0
    assert log_ndtr(-z[1]) == pytest.approx(-6000 - np.log(2))
    assert z[2] > 1e3
    assert np.isnan(z[3])


def test_a_sum_of_binomials_is_binomial():
    assert convolve([binomial(3), binomial(40), binomial(7)]) == pytest.approx(binomial(50))
