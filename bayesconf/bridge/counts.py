"""Read binomial, Poisson and multinomial variables as cells with natural parameters."""

import numpy as np
import pytensor.tensor as pt

from bayesconf._types import Array, Data
from bayesconf.bridge import distributions
from bayesconf.bridge.families import log_odds
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.model import Counts

_KNOWN = ("Poisson", "Bernoulli", "Binomial", "Multinomial")


def read_counts(terms: list[Term]) -> Counts | None:
    natural, trials = [], []
    groups: list[Array] = []
    for term in terms:
        name, values = distributions.family(term.rv), distributions.arguments(term.rv)
        if name not in _KNOWN or distributions.is_custom(term.rv):
            return None
        if sources(values[:-1], term.theta):
            return None
        shape, is_binomial = term.data.shape, name in ("Bernoulli", "Binomial")
        link = log_odds(values[-1]) if is_binomial else pt.log(values[-1])
        natural.append((link + np.zeros(shape)).ravel())
        most = evaluate(values[:1])[0] if name == "Binomial" else 1 if is_binomial else np.inf
        trials.append(np.broadcast_to(most, shape).astype(float).ravel())
        labels = np.full(term.data.size, -1)
        if name == "Multinomial":
            labels = sum(map(len, groups)) + np.arange(term.data.size) // shape[-1]
        groups.append(labels)
    function = translate(terms[0].theta, pt.concatenate(natural))
    return Counts(function, np.concatenate(trials), np.concatenate(groups), _cells)


def _cells(data: Data) -> Array:
    return np.concatenate([values.reshape(len(values), -1) for values in data], axis=1)
