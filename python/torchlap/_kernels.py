"""Attention kernels written in Python."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, Literal

import torch

from . import _native
from ._backends import Backend, require_own_name
from ._errors import InputError
from ._params import Value, native_params

Default = Value | list[int] | None

# A default of 0 or 1 does not make these integers.
_FLOATS = re.compile(r"dropout|^p$|scale|soft_?cap", re.IGNORECASE)


class Kernel(Backend):
    """A backend that takes over a pipeline's attention calls. Calling it calls its function."""

    def __init__(self, function: Callable[..., Any], native: _native.Backend) -> None:
        self.function = function
        self._native = native

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def describe(self) -> dict[str, str]:
        """How its arguments were understood, and what it declines."""
        return dict(self._native.describe())


def _annotated_type(annotation: object) -> str:
    """As a schema spells it, or "" for any other. It reads text, which needs no name resolved."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    words = set(re.findall(r"\w+", text)) - {"typing", "Optional", "Union", "None", "torch"}
    if words & {"tuple", "Tuple", "list", "List", "Sequence"}:
        return "int[]" if "int" in words else ""
    if words == {"int", "float"}:
        return "float"
    return (
        words.pop()
        if len(words) == 1 and words <= {"Tensor", "bool", "int", "float", "str"}
        else ""
    )


def _has_open_sides(parameter: inspect.Parameter) -> bool:
    """Whether it is a window that has None for no limit, as in FlashAttention 4."""
    return (
        parameter.name == "window_size"
        and parameter.kind is not parameter.POSITIONAL_ONLY
        and isinstance(parameter.default, tuple | list)
        and list(parameter.default) == [None, None]
    )


def _with_open_sides(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, window_size: tuple[int, int], **keywords: Any) -> Any:
        sides = tuple(None if side < 0 else side for side in window_size)
        return function(*arguments, window_size=sides, **keywords)

    return call


def _declare(parameter: inspect.Parameter) -> tuple[str, str, Default] | None:
    """None for an argument whose default the library cannot hold, and so must leave alone."""
    name, default = parameter.name, parameter.default
    declared = _annotated_type(parameter.annotation)
    if default is parameter.empty:
        return name, declared, None
    if default is None:
        return name, f"{declared}?", None
    if _has_open_sides(parameter):
        return name, "int[]", [-1, -1]
    if isinstance(default, tuple | list) and all(type(side) is int for side in default):
        return (name, "int[]", list(default)) if name.startswith("window") else None
    if type(default) not in (bool, int, float, str):
        return None
    if type(default) is int and not declared and _FLOATS.search(name):
        return name, "float", default
    return name, declared or type(default).__name__, default


def name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _named_parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    function = getattr(function, "_orig_mod", function)  # of a module from torch.compile
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if not named:
        raise InputError(
            f"{name} does not tell its arguments' names; call it from a function that has them, "
            'or give a registered operator as the backend "namespace::name"'
        )
    return named


def kernel(
    function: Callable[..., Any],
    name: str | None = None,
    *,
    layout: Literal["bhsd", "bshd"] | None = None,
    align: Literal["top_left", "bottom_right"] | None = None,
    tolerance: float | None = None,
    log_sum_exp: bool = False,
) -> Kernel:
    """Makes a backend of an attention function, whose arguments are bound by their names.

    It returns the output, or a tuple that starts with it; with `log_sum_exp`, that comes second. It
    declines a call with NotImplementedError. `layout`, `align` and `tolerance` are the parts of
    those names. Raises InputError if the function is not attention.
    """
    if not callable(function):
        raise InputError(f"a kernel is a function, and not {function!r}")
    name = name or name_of(function)
    require_own_name(name)
    arguments, keywords, called = [], [], function
    for parameter in _named_parameters(function, name):
        if _has_open_sides(parameter):
            called = _with_open_sides(function)
        by_position = parameter.kind is parameter.POSITIONAL_ONLY
        if (declared := _declare(parameter)) is None:
            if by_position:
                raise InputError(f"nothing is known to go into '{parameter.name}' of {name}")
            continue
        arguments.append(declared)
        if not by_position:
            keywords.append(parameter.name)

    parts = {"layout": layout, "align": align, "tolerance": tolerance}
    stated = native_params({part: value for part, value in parts.items() if value is not None})
    native = _native.kernel_backend(name, called, arguments, tuple(keywords), log_sum_exp)
    return Kernel(
        function, native.combine(_native.Backend("", stated, None, False, False, {}, []), name)
    )
