"""The models behind ``bayesconf demo``, each on bundled real data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pymc as pm

from bayesconf import data
from bayesconf.errors import InputError


@dataclass(frozen=True)
class Demo:
    """A question about the data set of the same name, and the model that answers it."""

    name: str
    question: str
    focus: str
    declare: Callable[[pd.DataFrame], None]

    @property
    def credit(self) -> str:
        return data.CREDITS[self.name]

    def model(self) -> Any:
        with pm.Model() as model:
            self.declare(data.load(self.name))
        return model


def _gamma(table: pd.DataFrame) -> None:
    shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
    pm.Gamma("hours", shape, rate, observed=table["y"].to_numpy(float))


def _rate_ratio(table: pd.DataFrame) -> None:
    rate, ratio = pm.HalfFlat("rate", shape=len(table)), pm.HalfFlat("risk_ratio")
    pm.Poisson("control", rate * table["m0"].to_numpy(), observed=table["y0"].to_numpy())
    pm.Poisson("treated", rate * ratio * table["m1"].to_numpy(), observed=table["y1"].to_numpy())


def _logistic(table: pd.DataFrame) -> None:
    logit = pm.Flat("intercept") + pm.Flat("slope") * table["x"].to_numpy()
    pm.Bernoulli("remission", logit_p=logit, observed=table["y"].to_numpy())


DEMOS = (
    Demo("aircondit", "How variable are the times between failures?", "shape", _gamma),
    Demo("lidocaine", "Does lidocaine raise the risk of death?", "risk_ratio", _rate_ratio),
    Demo("remission", "How do the odds of remission rise with the index?", "slope", _logistic),
)


def find(name: str) -> Demo:
    for demo in DEMOS:
        if demo.name == name:
            return demo
    raise InputError(f"There is no demo {name!r}. Choose from {', '.join(d.name for d in DEMOS)}.")
