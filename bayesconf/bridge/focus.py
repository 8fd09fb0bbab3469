"""Resolve what the user calls the focus into a scalar expression."""

import difflib
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge.graphs import evaluate, leaves, sources, stored_value
from bayesconf.bridge.supports import axes_of
from bayesconf.errors import InputError
from bayesconf.likelihood.problem import list_names


def resolve_focus(
    model: pm.Model, focus: Any, values: dict[Variable, Array]
) -> tuple[Variable, str]:
    """The expression for a focus, and its name."""
    if callable(focus) and not isinstance(focus, Variable):
        focus = focus(model)
    if isinstance(focus, str):
        expression, name = _by_name(model, focus, values), focus
    elif isinstance(focus, Variable):
        expression, name = focus, focus.name or "focus"
    else:
        raise InputError(
            "The focus must be a variable's name, an element such as 'beta[1]', or a PyTensor "
            f"expression in the model's variables; got {focus!r}."
        )
    if observed := sources([expression], [*model.free_RVs, *model.observed_RVs]):
        observed = [rv for rv in observed if rv in model.observed_RVs]
    if observed:
        raise InputError(
            f"The focus {name!r} involves the observed variable {observed[0].name!r}. A focus "
            "must be a function of the parameters alone."
        )
    if not sources([expression], model.free_RVs) or not _is_closed(expression):
        raise InputError(
            f"The focus {name!r} is not a function of this model's parameters. Build it from "
            "the model's own variables, or pass the model that it belongs to as model=."
        )
    shape = np.shape(evaluate([expression], values)[0])
    if np.prod(shape) != 1:
        first = ", ".join(str(labels[0]) for _, labels in axes_of(model, name, shape))
        raise InputError(
            f"The focus {name!r} has shape {shape}, but a focus must be one number. Choose an "
            f"element, such as '{name}[{first}]', or a scalar function of it."
        )
    return (expression.sum() if shape else expression), name


def _is_closed(expression: Variable) -> bool:
    try:
        for leaf in leaves([expression]):
            stored_value(leaf)
    except KeyError:
        return False
    return True


def _by_name(model: pm.Model, text: str, values: dict[Variable, Array]) -> Variable:
    variables = model.named_vars
    for name in (text, f"{model.prefix}::{text}"):
        if name in variables:
            return variables[name]
    if text.endswith("]"):
        for position in (i for i, character in enumerate(text) if character == "["):
            name, index = text[:position].rstrip(), text[position + 1 : -1]
            for candidate in (name, f"{model.prefix}::{name}"):
                if candidate in variables:
                    return _element(model, candidate, index, values)
    known = [variable.name for variable in [*model.free_RVs, *model.deterministics]]
    close = difflib.get_close_matches(text.split("[")[0], known, n=1, cutoff=0.5)
    close += [name for name in known if name.lower().endswith(text.lower())]
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(
        f"The model has no variable {text!r}.{hint} It has {list_names(known, most=12)}."
    )


def _element(model: pm.Model, name: str, index: str, values: dict[Variable, Array]) -> Variable:
    variable = model.named_vars[name]
    shape = np.shape(evaluate([variable], values)[0])
    parts = [index] if len(shape) == 1 else index.replace("][", ",").split(",")
    if len(parts) != len(shape):
        raise InputError(
            f"{name!r} has shape {shape}, so an element of it takes {len(shape)} "
            f"{'index' if len(shape) == 1 else 'indices'}; got [{index}]."
        )
    axes = axes_of(model, name, shape)
    return variable[tuple(_position(name, *pair) for pair in zip(parts, axes, strict=True))]


def _position(name: str, text: str, axis: tuple[str, Any]) -> int:
    """A label if the axis has it, as in ArviZ's tables, and otherwise a position."""
    dim, labels = axis[0], [str(label) for label in axis[1]]
    for candidate in (text, text.strip(), text.strip().strip("'\"")):
        if candidate in labels:
            return labels.index(candidate)
    try:
        return range(len(labels))[int(text)]
    except (ValueError, IndexError):
        raise InputError(
            f"{name!r} has no element {text.strip()!r} along {dim!r}. Use one of "
            f"{list_names(labels, most=10)}, or a position below {len(labels)}."
        ) from None
