"""The call that runs a coverage study."""

import copy
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, cast

import numpy as np

from bayesconf._types import Array
from bayesconf.api.analysis import analyse_each
from bayesconf.api.resolve import (
    DEFAULT_METHODS,
    DEFAULT_PRIORS,
    as_procedures,
    observed_sample,
    read_model,
)
from bayesconf.bayes.replicates import Bayes
from bayesconf.errors import InputError
from bayesconf.foci.base import Special, fitted_values
from bayesconf.methods import Method
from bayesconf.priors import Prior
from bayesconf.results.checks import as_seed, check_count, check_level
from bayesconf.results.comparison import Comparison
from bayesconf.results.study import Study
from bayesconf.study.checkpoint import Checkpoint
from bayesconf.study.design import Design
from bayesconf.study.pool import check_client, open_pool
from bayesconf.study.run import Runner, check_size
from bayesconf.study.scenario import Job
from bayesconf.study.verdicts import Loss, Questions

MAX_WORKERS = 512


def coverage(
    focus: Any,
    *,
    truth: Any = None,
    replicates: int = 2000,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    widths: bool | Sequence[float] = True,
    design: Any = None,
    generator: Any = None,
    true_focus: float | Callable[..., float] | None = None,
    exact: bool = False,
    null: float | Sequence[float] | None = None,
    loss: str | Loss | None = None,
    target_mcse: float | None = None,
    workers: int = 1,
    client: Any = None,
    checkpoint: str | PathLike[str] | None = None,
    batch_size: int | None = None,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Study:
    """Measure how often each procedure's intervals cover the true focus.

    Every procedure sees the same data sets, and one seed gives the same ones for any number of
    workers and any batch size. The other arguments are those of `compare`.

    Parameters
    ----------
    truth
        ``{name: value}`` on the declared scales, a list of those, or None for the
        maximum-likelihood estimate. ``"prior"`` draws it for each replicate from the model's
        own priors, and an entry that is a SciPy distribution is drawn likewise.
    replicates
        The number of data sets for each scenario.
    widths
        Whether to find each replicate's 90% and 95% intervals, or a list of other levels.
        Coverage at any level can be read afterwards without them.
    design
        ``{name: values}`` for every combination, or a list of ``{name: value}`` or a DataFrame
        for chosen ones. ``model``, ``truth``, ``generator`` and ``true_focus`` may be functions,
        and each gets the factors that it names. A factor named after a parameter sets its true
        value. With a model factory, the focus may be a function of the model.
    generator
        What makes the data, if not the fitted model: a PyMC model, to whose variables the truth
        then refers, or a function with an argument ``rng`` that returns ``{name: values}``.
    true_focus
        The value to be covered, if the generator has no variable with the focus's name.
    exact
        Whether to list the possible data sets of a discrete model, in place of simulating.
    null
        Values of the focus, against which the power is measured.
    loss
        ``"squared"``, ``"absolute"`` or an elementwise ``loss(psi, truth)``, for the confidence
        risk: the expected loss of a draw ``psi`` from the distribution.
    target_mcse
        Go on past ``replicates`` until every coverage at the 95% level has this error or less.
    workers
        The number of local processes.
    client
        A `dask.distributed.Client`, in place of ``workers``.
    checkpoint
        A directory for finished blocks. The same call resumes from it, and a call with more
        replicates extends it. Without ``random_seed``, the seed is the one found there.
    batch_size
        How many data sets are fitted together, and so make a block. The default suits the model.
    """
    # How a model is read: these go to `read_model`, to workers and into a checkpoint's record.
    options = {"random": random, "potentials": potentials, "censoring": censoring}

    chosen_priors, chosen_methods = as_procedures(priors, methods)
    procedures = (*(Bayes(p.name, p, shares_points=True) for p in chosen_priors), *chosen_methods)
    count = check_count(replicates, "replicates")
    questions = Questions(_levels(widths), _nulls(null), _loss(loss))
    _check_stopping(exact, target_mcse)
    workers = check_count(workers, "workers")
    if workers > MAX_WORKERS:
        raise InputError(f"workers is {workers}, above the limit of {MAX_WORKERS}. Use client=.")
    check_client(client, workers)
    batch_size = None if batch_size is None else check_count(batch_size, "batch_size")
    store = None if checkpoint is None else Checkpoint(checkpoint)
    seed = as_seed(store.seed if store and random_seed is None else random_seed)

    plan = Design(
        focus, model, truth, design, generator, true_focus, read_model, options, _estimate
    )
    settings = plan.settings()
    if isinstance(first := settings[0].snapshot.open().fitted, Special) and not first.is_scalar:
        if questions.nulls or questions.loss:
            raise InputError(f"null= and loss= are for one focus, not for {first.kind}.")
        questions = Questions()
    jobs = [
        Job(setting, index, procedures, questions, seed, bool(exact), batch_size)
        for index, setting in enumerate(settings)
    ]
    check_size(jobs, count)
    with open_pool(jobs, workers, client) as pool:
        data = Runner(jobs, pool, store, options, progressbar).run(count, target_mcse)
    return Study(data, _Replays(jobs))


def _levels(widths: Any) -> tuple[float, ...]:
    if isinstance(widths, bool | np.bool_):
        return (0.9, 0.95) if widths else ()
    return tuple(sorted({check_level(x, "A level in widths") for x in np.ravel(widths).tolist()}))


def _nulls(null: Any) -> tuple[float, ...]:
    values = [] if null is None else np.ravel(null).tolist()
    if not all(isinstance(x, numbers.Real) and np.isfinite(float(x)) for x in values):
        raise InputError(f"null must be a finite value of the focus, or a list; got {null!r}.")
    return tuple(dict.fromkeys(map(float, values)))


def squared(psi: Array, truth: Array) -> Array:
    return np.asarray((psi - truth) ** 2)


def absolute(psi: Array, truth: Array) -> Array:
    return np.asarray(np.abs(psi - truth))


def _loss(loss: Any) -> Loss | None:
    found = {"squared": squared, "absolute": absolute}.get(loss) if isinstance(loss, str) else loss
    if loss is not None and not callable(found):
        raise InputError(
            f"loss must be 'squared', 'absolute' or a function loss(psi, truth); got {loss!r}."
        )
    return found


def _check_stopping(exact: Any, target_mcse: Any) -> None:
    if not isinstance(exact, bool | np.bool_):
        raise InputError(f"exact must be True or False; got {exact!r}.")
    if target_mcse is None:
        return
    if exact:
        raise InputError("An exact study has no Monte Carlo error. Leave out target_mcse.")
    if not isinstance(target_mcse, numbers.Real) or not 5e-5 <= float(target_mcse) < 1:
        raise InputError(
            f"target_mcse must lie between 0.00005 and 1, such as 0.002; got {target_mcse!r}."
        )


def _estimate(model: Any) -> dict[str, Any]:
    if isinstance(model, Special):
        return model.estimate()
    sample = observed_sample(model, 0)
    return fitted_values(sample.problem, sample.profile.fit)


@dataclass(frozen=True)
class _Replays:
    """Draws any replicate of a study again."""

    jobs: Sequence[Job]

    def _redraw(self, scenario: int, replicate: int) -> tuple[Any, int]:
        job = self.jobs[scenario]
        batch = job.replicates().one(replicate)
        model = copy.copy(job.setting.snapshot.open().fitted)
        model.data = tuple(np.array(values[0]) for values in batch.data)
        return model, int(batch.seeds[0])

    def observed(self, scenario: int, replicate: int) -> dict[str, Array]:
        model = self._redraw(scenario, replicate)[0]
        return dict(zip(model.observed_names, model.data, strict=False))

    def analyse(self, scenario: int, replicate: int) -> Comparison:
        given = [p.prior if isinstance(p, Bayes) else p for p in self.jobs[scenario].procedures]
        sample = observed_sample(*self._redraw(scenario, replicate))
        return analyse_each(cast(list[Prior | Method], given), sample)
