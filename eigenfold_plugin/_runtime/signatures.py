"""The parameters of a plugin's function, whose annotations may name what it never imports."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its parameters by name. An annotation that cannot be evaluated is text or a ForwardRef."""
    try:
        return inspect.signature(function, eval_str=True).parameters
    except NameError:  # An annotation that only a type checker can see.
        if sys.version_info < (3, 14):
            return inspect.signature(function).parameters
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
