"""One-way changes of a model, such as quantising, as backends."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import Module

from ._backends import Backend
from ._compiled import is_compiled
from ._errors import InputError

_in_force: list[Module] = []
"""The models that are now copies of themselves."""


class _Variant(Backend):
    _changes_values = True


def _become(model: Module, kind: type, state: dict[str, Any]) -> None:
    """Past the class's own `__setattr__`, which in TorchScript refuses both."""
    object.__setattr__(model, "__class__", kind)
    object.__setattr__(model, "__dict__", state)


def variant(
    model: Module,
    change: Callable[[Any], object],
    name: str = "variant",
    *,
    changes_operators: bool = True,
) -> Backend:
    """A backend under which `model` is a copy of itself after `change(copy)`.

    `change` may edit the copy or return another module. The copy is made now. The pipeline must
    reach its layers through `model`, and not through references of its own. A copy of the same
    class that changes no operator and no value is `unused`, unless `changes_operators` is False.
    """
    if not isinstance(model, Module):
        raise InputError(f"variant takes a torch.nn.Module, and not a {type(model).__name__}")
    if not callable(change):
        raise InputError(f"variant takes a function that changes a copy, and not {change!r}")

    def changed() -> Module:
        with torch.inference_mode(False), torch.no_grad():
            edited = copy.deepcopy(model)
            returned = change(edited)
        return returned if isinstance(returned, Module) else edited

    # By the state that they were made from, which after another variant is that one's.
    copies = {id(vars(model)): changed()}

    @contextmanager
    def swapped() -> Iterator[None]:
        kind, state = type(model), vars(model)
        if "forward" in state and is_compiled(model):
            raise InputError(f"{name} would undo the compiling before it: add compiled after it")
        if id(state) not in copies:
            copies[id(state)] = changed()
        _become(model, type(copies[id(state)]), vars(copies[id(state)]))
        _in_force.append(model)
        try:
            yield
        finally:
            _in_force.pop()
            _become(model, kind, state)

    is_same_class = type(copies[id(vars(model))]) is type(model)
    return _Variant(name, swapped, changes_operators=changes_operators and is_same_class)


def _stored_tensors(value: Any) -> Iterator[torch.Tensor]:
    """Quantised weights are tuples, or subclasses with plain tensors inside."""
    if hasattr(value, "__tensor_flatten__"):
        value = [getattr(value, name) for name in value.__tensor_flatten__()[0]]
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _stored_tensors(part)


def variant_weight_bytes() -> int:
    """Of the variants that are in force, with tied weights once. It is 0 for none."""
    weights = [list(model.state_dict().values()) for model in _in_force]
    tensors = [tensor for tensor in _stored_tensors(weights) if tensor.layout == torch.strided]
    return sum({tensor.data_ptr(): tensor.nbytes for tensor in tensors}.values())
