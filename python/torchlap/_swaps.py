"""Swaps: your own kernel in the place of an operator or a module."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from torch.nn import Module

from . import _native
from ._backends import Backend, require_own_name
from ._errors import InputError
from ._kernels import name_of
from ._module_swaps import Bind, ModuleSwap
from ._params import Params, native_params

Function = Callable[..., Any]


class Swap(Backend):
    """What `swap` gives. Calling it calls its function."""

    def __init__(self, function: Function, native: _native.Backend) -> None:
        self.function = function
        self._native = native

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def _parameters(function: Function) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function
        return [
            Parameter("args", Parameter.VAR_POSITIONAL),
            Parameter("kwargs", Parameter.VAR_KEYWORD),
        ]


def _is_positional(parameter: Parameter) -> bool:
    return parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD


def _tunable(function: Function, by_position: int, names: list[str]) -> list[Parameter]:
    """The function's parameters that its target's calls leave to the backend."""
    return [
        parameter
        for parameter in _parameters(function)[by_position:]
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        and parameter.name not in names
    ]


def _binder(function: Function, tunable: list[Parameter]) -> Bind:
    def bind(native: _native.Params) -> tuple[str, Function]:
        params, values = Params(native, {}), {}
        for parameter in tunable:
            if parameter.name in params:
                is_typed = parameter.annotation in (bool, int, float, str)
                like = parameter.annotation() if is_typed else parameter.default
                values[parameter.name] = params.get(parameter.name, like)
        return str(values), functools.partial(function, **values) if values else function

    return bind


def _operator_swap(target: str, function: Function, name: str) -> _native.Backend:
    arguments, parameters = _native.operator_arguments(target), _parameters(function)
    kinds = {parameter.kind for parameter in parameters}
    positional = list(filter(_is_positional, parameters))
    by_position = 0
    keywords: list[str] = []
    for place, (argument, has_default, is_keyword) in enumerate(arguments):
        slot = positional[place] if place < len(positional) and not keywords else None
        if slot is not None:
            fits = not is_keyword or slot.name == argument or slot.default is slot.empty
        else:
            fits = not is_keyword and not keywords and Parameter.VAR_POSITIONAL in kinds
        if fits:
            by_position += 1
        elif Parameter.VAR_KEYWORD in kinds or argument in [p.name for p in parameters]:
            keywords.append(argument)
        elif has_default:
            break
        else:
            raise InputError(f"{name} does not take the argument '{argument}' of {target}")
    tunable = _tunable(function, min(by_position, len(positional)), [a[0] for a in arguments])
    bind = _binder(function, tunable)

    def plan(params: _native.Params) -> Function:
        bound = bind(params)[1]

        def call(*values: Any) -> Any:
            named = dict(zip(keywords, values[by_position:], strict=True))
            return bound(*values[:by_position], **named)

        return call if keywords else bound

    taken = by_position + len(keywords)
    return _native.operator_swap(target, name, plan, taken, [p.name for p in tunable])


def _module_swap(
    target: type[Module] | str, function: Function, name: str, model: Module | None
) -> _native.Backend:
    if isinstance(target, str) and model is None:
        raise InputError(
            f"'{target}' is no operator's name, such as aten::linear. For a pattern of paths, "
            "give the model too: swap(pattern, function, model=model)"
        )
    modules = ModuleSwap(target, model)
    own = _parameters(modules.original_forward())
    by_position = sum(map(_is_positional, _parameters(function)[: sum(map(_is_positional, own))]))
    tunable = _tunable(function, by_position, [parameter.name for parameter in own])
    modules.bind = _binder(function, tunable)
    shown = target if isinstance(target, str) else target.__name__
    owner = model if isinstance(target, str) else target
    return _native.module_swap(shown, name, modules, [p.name for p in tunable], owner)


def swap(
    target: type[Module] | str,
    function: Function,
    name: str | None = None,
    *,
    model: Module | None = None,
    tolerance: float | None = None,
) -> Swap:
    """A backend under which `function` runs in the place of `target`.

    `target` is a Module class, or a pattern of paths in `model` such as "model.layers.*.mlp", and
    `function` is then their `forward`. Or it is an operator such as "aten::linear", and `function`
    takes its arguments. Its further arguments come from the backend's parameters. It declines a
    call with NotImplementedError, and the original then runs.
    """
    if not callable(function):
        raise InputError(f"a swap's kernel is a function, and not {function!r}")
    name = name or name_of(function)
    require_own_name(name)
    if isinstance(target, str) and "::" in target:
        native = _operator_swap(_native.full_operator_name(target), function, name)
    elif isinstance(target, str) or (isinstance(target, type) and issubclass(target, Module)):
        native = _module_swap(target, function, name, model)
    else:
        shown = f"a {type(target).__name__}" if isinstance(target, Module) else repr(target)
        raise InputError(
            "a swap's target is a Module class, a pattern of paths or an operator's name such as "
            f'"aten::linear", and not {shown}'
        )
    stated = native_params(None if tolerance is None else {"tolerance": tolerance})
    return Swap(
        function, native.combine(_native.Backend("", stated, None, False, False, {}, []), name)
    )
