"""A model in a few lines of text, for reports."""

import re
from typing import Any

import pymc as pm

from bayesconf.likelihood.space import Parameter, Space
from bayesconf.likelihood.supports import Box

#: The most variables that are listed, and the longest line.
_MOST_LINES, _WIDTH = 40, 160


def describe(model: pm.Model, space: Space) -> list[str]:
    """The data's distributions, the derived quantities and each parameter's range.

    A parameter's declared prior is left out, since it gives only the range. Any other free
    variable, such as a random effect, is shown as declared.
    """
    parameters = {parameter.name for parameter in space.parameters}
    others = [rv for rv in model.free_RVs if rv.name not in parameters]
    shown = [*model.observed_RVs, *model.potentials, *others, *model.deterministics]
    lines = [_declaration(variable) for variable in shown[:_MOST_LINES]]
    lines += [_range(parameter) for parameter in space.parameters[:_MOST_LINES]]
    if max(len(shown), len(parameters)) > _MOST_LINES:
        lines.append("...")
    return [line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..." for line in lines]


def _declaration(variable: Any) -> str:
    if not hasattr(variable, "str_repr"):
        return str(variable.name)
    text = str(variable.str_repr()).replace("<constant>", "const")
    return re.sub(r" [~=] Deterministic\((.*)\)$", r" = \1", text)


def _range(parameter: Parameter) -> str:
    shape = f" ({' x '.join(map(str, parameter.shape))} values)" if parameter.shape else ""
    support = parameter.support
    if not isinstance(support, Box):
        return f"{parameter.name}{shape}: {type(support).__name__.lower()}"
    if len(set(support.scales)) > 1:
        return f"{parameter.name}{shape}: each within its own bounds"
    return f"{parameter.name}{shape} in ({support.scales[0].lower:g}, {support.scales[0].upper:g})"
