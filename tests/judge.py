"""Compare a distribution with the expected values of a reference case."""

import numpy as np
from numpy.testing import assert_allclose

LEVELS = {"ci90": 0.9, "ci95": 0.95}
SETS = {"set50": 0.5, "set90": 0.9, "set95": 0.95, "set999": 0.999}


def assert_matches(found, check):
    """A deterministic answer must meet the case's own tolerances."""
    expected, tolerance = check["expected"], check["tolerance"]
    close = {"atol": tolerance.get("value", 0), "rtol": tolerance.get("value_relative", 0)}
    chance = {"atol": tolerance["probability"], "rtol": 0}
    if "estimate" in expected:
        assert_allclose(found.estimate, expected["estimate"], **close)
    for key in LEVELS.keys() & expected.keys():
        assert_allclose(found.interval(LEVELS[key]), expected[key], **close)
    for key in SETS.keys() & expected.keys():
        assert_allclose(found.region(SETS[key]), np.array(expected[key], dtype=float), **close)
    for key, function in (("cdf", found.cdf), ("cc", found.curve)):
        for point in expected.get(key, ()):
            assert_allclose(function(point["at"]), point["value"], **chance)
    if "point_mass_at_0" in expected:
        assert_allclose(found.atoms.get(0.0, 0.0), expected["point_mass_at_0"], **chance)


def assert_probabilities(found, check, centre=0.002, tails=None):
    """A sampled or approximate answer is judged on the probability scale."""
    expected = check["expected"]
    pairs = [(point["at"], point["value"]) for point in expected.get("cdf", ())]
    for key in LEVELS.keys() & expected.keys():
        shares = (1 - LEVELS[key]) / 2, (1 + LEVELS[key]) / 2
        pairs += [pair for pair in zip(expected[key], shares, strict=True) if pair[0] != 0]
    if "point_mass_at_0" in expected:
        pairs.append((0.0, expected["point_mass_at_0"]))
    assert pairs
    for at, value in pairs:
        allowed = tails if tails and abs(value - 0.5) > 0.449 else centre
        assert abs(found.cdf(at) - value) <= allowed, (at, found.cdf(at), value)
