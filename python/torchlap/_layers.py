"""Shows the library each call of a torch.nn.Module as a layer, in runs that check or time them."""

import copy
import dataclasses
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from . import _native
from ._compiled import is_compiled

Call = Callable[..., Any]
Named = list[tuple[str, torch.Tensor]]


def _parts(value: Any, is_input: bool) -> dict[Any, Any]:
    """What a container holds. A list or dict that a layer is given may be state that it fills."""
    if isinstance(value, tuple) or (type(value) is list and not is_input):
        return dict(enumerate(value))
    if is_input:
        return {}
    if isinstance(value, dict):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def _tensors(parts: dict[Any, Any], is_input: bool, prefix: str = "") -> Named:
    found: Named = []
    for key, part in parts.items():
        if isinstance(part, torch.Tensor):
            found.append((f"{prefix}{key}", part))
        elif part is not None and (inner := _parts(part, is_input)):
            found += _tensors(inner, is_input, f"{prefix}{key}.")
    return found


def named_inputs(args: Any, kwargs: dict[str, Any]) -> Named:
    return _tensors(dict(enumerate(args)) | kwargs, True)


def named_outputs(result: Any) -> Named:
    return _tensors({"0": result}, False)


def _with_parts(container: Any, parts: dict[Any, Any]) -> Any:
    if hasattr(container, "_make"):
        return container._make(parts.values())
    if isinstance(container, tuple | list):
        return type(container)(parts.values())
    other = copy.copy(container)
    for key, part in parts.items():
        if isinstance(container, dict):
            other[key] = part
        else:
            object.__setattr__(other, key, part)
    return other


def _replace(
    parts: dict[Any, Any], is_input: bool, tensors: dict[str, torch.Tensor], prefix: str = ""
) -> dict[Any, Any]:
    """The same parts, with other tensors under the names that `_tensors` gave them."""
    replaced = {}
    for key, part in parts.items():
        name = f"{prefix}{key}"
        if any(other.startswith(name + ".") for other in tensors):
            inner = _replace(_parts(part, is_input), is_input, tensors, name + ".")
            replaced[key] = _with_parts(part, inner)
        else:
            replaced[key] = tensors.get(name, part)
    return replaced


def _with_masks_named(module: Module, inputs: Named) -> Named:
    """Padding is known by its mask's name, also where that is given by position."""
    code = getattr(type(module), "forward", None)
    names = list(inspect.signature(code).parameters)[1:] if inspect.isfunction(code) else []
    masks = {str(i): name for i, name in enumerate(names) if name.endswith("mask")}
    return [(masks.get(name, name), tensor) for name, tensor in inputs]


class _Paths:
    """The names of one run's modules, as `named_modules` of their model gives them."""

    def __init__(self) -> None:
        self.known: dict[Module, str] = {}
        self._models: Counter[str] = Counter()

    def of(self, module: Module, is_outermost: bool) -> str:
        if module not in self.known and is_outermost:
            for model in [*self._models_at_work(), module]:
                if model not in self.known:
                    self._add(model)
        return self.known.get(module) or type(module).__name__

    @staticmethod
    def _models_at_work() -> list[Module]:
        """Outermost first. Only the stack shows whose encoder or draft model `generate` calls."""
        owners, frame = [], inspect.currentframe()
        while frame is not None:
            owners.append(frame.f_locals.get("self"))
            frame = frame.f_back
        return [owner for owner in reversed(owners) if isinstance(owner, Module)]

    def _add(self, model: Module) -> None:
        kind = type(getattr(model, "_orig_mod", model)).__name__
        self._models[kind] += 1
        self.known[model] = kind if self._models[kind] == 1 else f"{kind}#{self._models[kind]}"
        for path, module in model.named_modules():
            self.known.setdefault(module, path.replace("._orig_mod", ""))


class _Watch:
    """One run."""

    def __init__(self) -> None:
        self._paths = _Paths()
        self._depth = 0

    def call(
        self, watcher: _native.LayerWatcher, module: Module, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Tells of the call's start, and gives the arguments that it is to have."""
        parts = dict(enumerate(args)) | kwargs
        named = _tensors(parts, True)
        told = _with_masks_named(module, named) if self._depth == 0 else named
        replaced = watcher.enter(self._paths.of(module, self._depth == 0), told)
        self._depth += 1
        if not replaced:
            return args, kwargs
        parts = _replace(parts, True, {named[i][0]: new for i, new in replaced.items()})
        return [parts[i] for i in range(len(args))], {key: parts[key] for key in kwargs}

    def result(self, watcher: _native.LayerWatcher, result: Any) -> Any:
        """Tells of the call's end, and gives the result that it is to have."""
        self._depth -= 1
        if isinstance(result, torch.Tensor):
            return watcher.leave([("0", result)]).get(0, result)
        parts = _parts(result, False)
        named = _tensors(parts, False)
        replaced = {named[i][0]: new for i, new in watcher.leave(named).items()}
        return _with_parts(result, _replace(parts, False, replaced)) if replaced else result


def _checking_call(original: Call) -> Call:
    watch = _Watch()
    steps: list[Callable[..., Any]] = [_native.layer_watcher, watch.call, watch.result]
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is not None:  # a compiled function with a graph break calls modules as Python does
        steps[1:] = [torch.compiler.disable(step) for step in steps[1:]]
    current_watcher, call, result_of = steps

    def watched(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        watcher = None if torch.compiler.is_compiling() else current_watcher()
        if watcher is None:
            return original(module, *args, **kwargs)
        given, named = call(watcher, module, args, kwargs)
        result, is_edge = None, is_compiled(module)
        try:
            if is_edge:
                Module.__call__ = original
            result = original(module, *given, **named)
        finally:
            if is_edge:
                Module.__call__ = watched
            result = result_of(watcher, result)
        return result

    return watched


def _timing_call(original: Call, watcher: _native.LayerWatcher) -> Call:
    """It does as little as it can, since its time falls among that of the layers."""
    paths, thread = _Paths(), get_ident()
    begin_layer, end_layer = _native.begin_layer, _native.end_layer
    known: dict[Module, tuple[str, bool]] = {}
    open_layers: list[None] = []

    def look_up(module: Module) -> tuple[str, bool]:
        watcher.skip()
        known[module] = paths.of(module, not open_layers), is_compiled(module)
        for one in paths.known.keys() - known.keys():
            known[one] = paths.known[one], is_compiled(one)
        return known[module]

    if "torch._dynamo" in sys.modules:
        look_up = torch.compiler.disable(look_up)

    def timed(module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or get_ident() != thread:
            return original(module, *args, **kwargs)
        path, is_edge = known.get(module) or look_up(module)
        begin_layer(path)
        open_layers.append(None)
        try:
            if is_edge:
                Module.__call__ = original
            return original(module, *args, **kwargs)
        finally:
            if is_edge:
                Module.__call__ = timed
            open_layers.pop()
            end_layer()

    return timed


@contextmanager
def modules_as_layers() -> Iterator[None]:
    """It replaces `Module.__call__`: hooks would make torch.compile compile again."""
    original, watcher = Module.__call__, _native.layer_watcher()
    if watcher is None:
        yield
        return
    call = _timing_call(original, watcher) if watcher.only_times() else _checking_call(original)
    if dynamo := sys.modules.get("torch._dynamo"):
        for function in (call, is_compiled):
            dynamo.eval_frame.skip_code(function.__code__)
    Module.__call__ = call
    try:
        yield
    finally:
        Module.__call__ = original


def call_empty_layers(count: int) -> None:
    empty = torch.nn.Identity()
    with modules_as_layers():
        for _ in range(count):
            empty(None)
