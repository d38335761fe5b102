"""One call of a swapped module, as the library runs, repeats and saves it."""

import copy
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import Module

from ._layers import named_inputs, named_outputs

Forward = Callable[..., Any]
Tensors = list[torch.Tensor]

# Its copy in fp64 takes a gigabyte.
_MAX_WEIGHTS = 1 << 27


def _with_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    """Raises TypeError for an argument that may be state, such as a cache."""
    if isinstance(value, torch.Tensor):
        return next(tensors)
    if type(value) is tuple:
        return tuple(_with_tensors(part, tensors) for part in value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(type(value).__name__)


def _restored(value: Any, tensors: Iterator[torch.Tensor]) -> Any:
    if isinstance(value, list):
        return tuple(_restored(part, tensors) for part in value)
    return next(tensors) if value == {} else value


def _state(module: Module) -> tuple[list[object], Tensors]:
    """What a call could change: its modules' attributes, and their tensors' values."""
    values = [
        value for one in module.modules() for value in (*vars(one).values(), *one._buffers.values())
    ]
    marks: list[object] = [len(v) if isinstance(v, list | dict) else id(v) for v in values]
    return marks, [value.clone() for value in values if isinstance(value, torch.Tensor)]


def _are_equal(first: Tensors, second: Tensors) -> bool:
    return len(first) == len(second) and all(
        torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(first, second, strict=True)
    )


def _tensors_of(result: Any) -> Tensors:
    return [tensor for _, tensor in named_outputs(result)]


class ModuleCall:
    """Its result is that of the latest `run_swapped` or `run_original`."""

    result: Any = None

    def __init__(
        self, module: Module, kernel: Forward, original: Forward, args: Any, kwargs: dict[str, Any]
    ) -> None:
        self.module, self._kernel, self._original = module, kernel, original
        self._args, self._kwargs = args, kwargs

    @classmethod
    def restore(
        cls, module: Module, kernel: Forward, original: Forward, settings: str, tensors: Tensors
    ) -> "ModuleCall":
        saved, left = json.loads(settings), iter(tensors)
        args = _restored(saved["args"], left)
        kwargs = {key: _restored(value, left) for key, value in saved["kwargs"].items()}
        return cls(module, kernel, original, args, kwargs)

    def run_swapped(self) -> str | None:
        try:
            self.result = self._kernel(self.module, *self._args, **self._kwargs)
        except NotImplementedError as declined:
            return str(declined) or "it raised NotImplementedError"
        return None

    def run_original(self) -> None:
        self.result = self._original(self.module, *self._args, **self._kwargs)

    def inputs(self) -> list[tuple[str, torch.Tensor]]:
        return named_inputs(self._args, self._kwargs)

    def outputs(self) -> Tensors:
        return _tensors_of(self.result)

    def own_weights(self) -> int:
        return sum(weight.numel() for weight in self.module.parameters())

    def settings(self) -> str:
        try:
            args, kwargs = self._arguments([{}] * len(self.inputs()))
        except TypeError:
            return ""
        return json.dumps({"args": args, "kwargs": kwargs})

    def _arguments(self, tensors: list[Any]) -> tuple[Any, dict[str, Any]]:
        left = iter(tensors)
        args = _with_tensors(tuple(self._args), left)
        return args, {key: _with_tensors(value, left) for key, value in self._kwargs.items()}

    def repeat_swapped(self, inputs: Tensors) -> Tensors | None:
        again = ModuleCall(self.module, self._kernel, self._original, *self._arguments(inputs))
        return None if again.run_swapped() else again.outputs()

    def repeat_original(self, inputs: Tensors, wide: bool) -> Tensors | None:
        """On a copy of the module. None if that fails, or shows that the module has state."""
        if self.own_weights() > _MAX_WEIGHTS:
            return None
        weights = {} if wide else {id(weight): weight for weight in self.module.parameters()}
        try:
            args, kwargs = self._arguments(inputs)
            twin = copy.deepcopy(self.module, weights)
            if wide:
                return _tensors_of(self._original(twin.double(), *args, **kwargs))
            marks, tensors = _state(twin)
            first = [one.clone() for one in _tensors_of(self._original(twin, *args, **kwargs))]
            marks_after, tensors_after = _state(twin)
            second = _tensors_of(self._original(twin, *args, **kwargs))
            is_same = marks == marks_after and _are_equal(tensors + first, tensors_after + second)
        except Exception:  # the model's own code, on a copy that it was not written for
            return None
        return first if is_same else None
