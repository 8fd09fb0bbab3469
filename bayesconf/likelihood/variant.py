"""A model with some of its members replaced."""

from typing import Any, cast

from bayesconf.likelihood.model import Model


class Variant:
    """Whatever it does not define itself is taken from the model that it wraps."""

    def __init__(self, model: Model, **changes: Any) -> None:
        vars(self).update(changes, _model=model, _changes=changes)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_model":
            raise AttributeError(name)
        return getattr(self._model, name)

    @property
    def separable(self) -> tuple[Any, ...]:
        return self._model.separable if self.loglik is self._model.loglik else ()

    def lifted(self, coordinate: int) -> Model:
        return variant(self._model.lifted(coordinate), **self._changes)


def variant(model: Model, **changes: Any) -> Model:
    """The model, but for ``changes``. With a new ``loglik`` the engine maximises any criterion.

    Members are not derived afresh, so every one that the changes affect must be among them.
    """
    return cast(Model, Variant(model, **changes))
