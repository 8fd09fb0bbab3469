"""Find the PyMC model, and any procedures, that a user's Python file defines."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import pymc as pm

from bayesconf.bridge.bambi import is_bambi
from bayesconf.errors import InputError
from bayesconf.methods import Method
from bayesconf.priors import Prior


def _is_model(thing: Any) -> bool:
    return isinstance(thing, pm.Model) or is_bambi(thing)


class Script:
    """A file, run as a module would be: its ``if __name__ == "__main__"`` part is skipped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        sys.path.insert(0, str(path.resolve().parent))
        self.names: dict[str, Any] = self._guarded(runpy.run_path, str(path))

    def _guarded(self, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            place = f"{self.path}, line {lines[-1]}" if lines else self.path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error

    def model(self, name: str | None) -> Any:
        """The model, or the result of the function, of that name; by default, the only model."""
        models = {id(x): key for key, x in self.names.items() if _is_model(x)}
        if name is None and "model" not in self.names and len(models) != 1:
            found = f"several models ({', '.join(models.values())})" if models else "no model"
            raise InputError(
                f"{self.path} defines {found}. Write `with pm.Model() as model:`, or use --model "
                "to name a model or a function that returns one."
            )
        name = name or ("model" if "model" in self.names else next(iter(models.values())))
        model = self.names.get(name)
        if callable(model) and not _is_model(model):
            model = self._guarded(model)
        if not _is_model(model):
            raise InputError(f"{self.path} has no PyMC model named {name!r}.")
        return model

    def censoring(self, name: str) -> Any:
        """The file's own value of that name, such as the censoring times, or else the name."""
        return self.names.get(name, name)

    def procedures(self, names: list[str]) -> list[Any]:
        """The file's own method or prior for each name that has one; ``none`` stands for none."""
        own = {key: x for key, x in self.names.items() if isinstance(x, Method | Prior)}
        return [own.get(name, name) for name in names if name != "none"]
