"""Save results as NetCDF, and load them without the model.

The root of a file has the format version, the provenance, a JSON ``record`` of the result and
the ``numbers`` that it refers to. Labelled arrays, such as a study's, are groups of their own.
"""

import io
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import xarray as xr

from bayesconf.errors import InputError, StorageError
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution
from bayesconf.results.files import write_atomically
from bayesconf.results.records import Reader, Writer
from bayesconf.results.region import Region
from bayesconf.results.study import Study
from bayesconf.results.versions import versions

FORMAT = 1

Result = Distribution | Comparison | Region | Study


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not Path(path).name:
        raise InputError(f"path must name a file, such as 'result.nc'; got {path!r}.")
    return Path(path).expanduser()


def _renamed(data: xr.Dataset, change: Any) -> xr.Dataset:
    names = {name: change(str(name)) for name in (*data.variables, *data.dims)}
    return data.rename({old: new for old, new in names.items() if old != new})


def _for_netcdf(data: xr.Dataset) -> xr.Dataset:
    """A copy with names and labels that NetCDF allows, and with checksums on its numbers."""
    data = _renamed(data, lambda name: quote(name, safe="[],").replace(".", "%2E")).copy()
    for name, variable in list(data.variables.items()):
        if variable.dtype == object:
            labels = np.array([str(x) for x in variable.values.ravel()]).reshape(variable.shape)
            data[name] = (variable.dims, labels)
    for variable in data.variables.values():
        is_numeric = variable.dtype.kind in "iuf" and variable.ndim and variable.size
        variable.encoding = {"fletcher32": True, "zlib": True, "complevel": 1} if is_numeric else {}
    return data


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result. A file already at ``path`` is replaced only once the new one is whole."""
    if not isinstance(result, Result):
        raise InputError(f"A {type(result).__name__} is not a result that can be saved.")
    target, writer = _as_path(path), Writer()
    record = json.dumps(writer.record(result))
    provenance = {"versions": versions()} | result.provenance
    root = xr.Dataset(
        {
            "record": ("byte", np.frombuffer(record.encode("ascii"), np.uint8)),
            "numbers": ("number", np.concatenate(writer.numbers)),
        },
        attrs={
            "bayesconf_format": FORMAT,
            "result": type(result).__name__,
            "groups": len(writer.datasets),
            "provenance": json.dumps(provenance, default=str),
        },
    )
    # HDF5 does not survive a full disk, so the file is put together in memory.
    buffer = io.BytesIO()
    _for_netcdf(root).to_netcdf(buffer, engine="h5netcdf")  # type: ignore[call-overload]
    for place, data in enumerate(writer.datasets):
        _for_netcdf(data).to_netcdf(buffer, "a", group=f"data{place}", engine="h5netcdf")  # type: ignore[call-overload]
    try:
        write_atomically(target, buffer.getbuffer())
    except OSError as error:
        raise StorageError(
            f"{str(target)!r} cannot be written ({error.strerror}). Nothing there was changed; "
            "save the result to another path."
        ) from error


def load(path: str | os.PathLike[str]) -> Any:
    """Open a distribution, region, comparison or study that ``save`` wrote.

    Loading needs no model, and runs no code from the file. The result's ``provenance`` has the
    versions of the software that made it.
    """
    source = _as_path(path)
    try:
        content = source.read_bytes()
    except OSError as error:
        raise StorageError(f"{str(source)!r} cannot be read ({error.strerror}).") from error

    def group(name: str | None) -> xr.Dataset:
        data = xr.load_dataset(io.BytesIO(content), group=name, engine="h5netcdf")
        return _renamed(data, unquote).drop_encoding()

    try:
        root = group(None)
        if (version := int(root.attrs["bayesconf_format"])) > FORMAT:
            raise InputError(
                f"{str(source)!r} has format {version}, but this version of bayesconf reads only "
                f"up to format {FORMAT}. Upgrade bayesconf."
            )
        datasets = [group(f"data{place}") for place in range(int(root.attrs["groups"]))]
        record = json.loads(root["record"].values.tobytes())
        result = Reader(root["numbers"].values, datasets).value(record)
        if not isinstance(result, Result):
            raise TypeError("it holds no result")
        if not result.provenance:
            result.provenance = json.loads(root.attrs["provenance"])  # type: ignore[misc]
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ImportError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{str(source)!r} is not a result saved by bayesconf, or it is damaged. Give the path "
            "of a file that .save() wrote."
        ) from error
    return result
