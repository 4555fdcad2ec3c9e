"""The options of a generator or folding method: its keyword-only parameters, with their types."""

import contextlib
import inspect
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.signatures import parameters_of

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    types.NoneType: "none",
}


class Option(NamedTuple):
    """An option's type and default. The default is `inspect.Parameter.empty` if it has none."""

    kind: Any
    default: Any


def declared_options(function: Callable[..., Any]) -> dict[str, Option]:
    """A plugin function's options by name. One with no annotation has its default's type."""

    def kind(each: inspect.Parameter) -> Any:
        if each.annotation is not each.empty and not isinstance(
            each.annotation, str | typing.ForwardRef
        ):
            return each.annotation
        return Any if each.default is None else type(each.default)

    return {
        name: Option(kind(each), each.default)
        for name, each in parameters_of(function).items()
        if each.kind is each.KEYWORD_ONLY
    }


def _alternatives(kind: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def _describe(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return " or ".join(map(str, typing.get_args(kind)))
    return _TYPE_NAMES[kind]


def _convert(value: Any, kind: Any) -> Any:
    """`value` as one type, which may be parsed from text. Raises ValueError if it is not one."""
    if typing.get_origin(kind) is Literal:
        known = typing.get_args(kind)
        return known[[str(each) for each in known].index(str(value))]
    if kind not in _TYPE_NAMES:
        return value
    if kind is bool and str(value).lower() in _WORDS:
        return _WORDS[str(value).lower()]
    if kind is types.NoneType and value is None:
        return None
    if kind in (int, float) and not isinstance(value, bool):
        suits = isinstance(value, (str, numbers.Integral if kind is int else numbers.Real))
        if suits and math.isfinite(number := kind(value)):
            return number
    if kind in (str, Path) and isinstance(value, str | os.PathLike):
        return Path(value).expanduser() if kind is Path else os.fspath(value)
    raise ValueError(value)


def _typed(name: str, value: Any, kind: Any) -> Any:
    kinds = sorted(_alternatives(kind), key=lambda each: each in (str, Path))  # Text takes all.
    for each in kinds:
        with contextlib.suppress(ValueError):
            return _convert(value, each)
    expected = " or ".join(_describe(each) for each in kinds if each is not types.NoneType)
    raise InputError(f"the option {name} must be {expected}, not {value!r}")


def resolve_options(
    given: Mapping[str, Any], declared: Mapping[str, Option], owner: str
) -> dict[str, Any]:
    """Every declared option's value: the given one in its type, or else its default."""
    if unknown := [name for name in given if name not in declared]:
        known = ", ".join(declared) or "none"
        raise InputError(f"{owner} has no option {unknown[0]!r} (there are: {known})")
    for name, option in declared.items():
        if name not in given and option.default is inspect.Parameter.empty:
            raise InputError(f"{owner} needs the option {name}")
    return {
        name: _typed(name, given[name], option.kind) if name in given else option.default
        for name, option in declared.items()
    }
