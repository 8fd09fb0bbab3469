"""Hand draws to ArviZ and PyMC."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def to_tree(posterior: xr.Dataset, observed: xr.Dataset | None) -> Any:
    """A `DataTree`; under ArviZ 0.x, which cannot read one, its `InferenceData` equivalent."""
    groups = {"posterior": posterior} | ({"observed_data": observed} if observed else {})
    if int(version("arviz").split(".")[0]) >= 1:
        return xr.DataTree.from_dict(groups)
    import arviz

    return arviz.InferenceData(**groups)


def labelled(
    values: Mapping[str, Any], axes: Mapping[str, Any], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """Arrays with the model's dims and coords, after any leading sample dimensions."""
    variables = {}
    coords: dict[str, Any] = {}
    for name, array in values.items():
        own = axes.get(name, ())
        variables[name] = ((*leading, *(dim for dim, _ in own)), np.asarray(array))
        coords.update({dim: _labels(labels) for dim, labels in own})
        coords.update({dim: np.arange(np.shape(array)[i]) for i, dim in enumerate(leading)})
    return xr.Dataset(variables, coords)


def _labels(labels: Sequence[Any]) -> Any:
    """One label for each place on an axis, even where the labels are tuples."""
    return pd.Index(list(labels), tupleize_cols=False).to_numpy()
