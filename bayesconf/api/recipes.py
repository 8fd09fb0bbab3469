"""The calls for a new observation, and for a change that may not have happened."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bayesconf.api.analysis import compare
from bayesconf.api.resolve import DEFAULT_METHODS, DEFAULT_PRIORS, observed_sample, read_model
from bayesconf.bridge.future import NewObservation
from bayesconf.errors import InputError
from bayesconf.foci import nochange
from bayesconf.foci.changepoint import ChangePoint
from bayesconf.methods import Method
from bayesconf.priors import Prior
from bayesconf.results.checks import check_count
from bayesconf.results.comparison import Comparison


def predict(
    name: str | None = None,
    *,
    data: Mapping[str, Any] | None = None,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Comparison:
    """The calibrated predictive CD of a new observation, beside each posterior predictive.

    This is ``compare(NewObservation(name, data))``. That focus also serves in `confidence`,
    `posterior` and `coverage`. The other arguments are those of `compare`.

    Parameters
    ----------
    name
        The observed variable, which may be left out if there is only one. Where its elements
        have different distributions, choose one, as in ``"y[2]"``.
    data
        ``{name: values}``: new values of `pm.Data`, as for `pm.set_data`. The model keeps its own.
    methods
        ``"auto"`` or ``"simulated"`` for the calibrated CD, and ``"plugin"``.
    """
    return compare(
        NewObservation(name, data),
        priors=priors,
        methods=methods,
        model=model,
        random=random,
        potentials=potentials,
        censoring=censoring,
        random_seed=random_seed,
        progressbar=progressbar,
    )


def change_test(
    focus: Any,
    *,
    draws: int | None = None,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> nochange.ChangeTest:
    """Test that nothing changed: that the change point ``focus`` lies beyond the end of the data.

    The gain in log-likelihood from the best change point is referred to its law for ``draws``
    data sets simulated from the fit without a change; by default there are as many as take a few
    seconds, and at least 1,000. The other arguments are those of `confidence`.
    """
    count = None if draws is None else check_count(draws, "draws", 19)
    read = read_model(model, focus, random, potentials, censoring)
    if not isinstance(read, ChangePoint):
        raise InputError(
            f"{read.focus_name!r} is not a discrete parameter. Declare the change point with "
            "pm.DiscreteUniform, and name it."
        )
    return nochange.change_test(observed_sample(read, random_seed, progressbar), count)
