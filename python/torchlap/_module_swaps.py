"""Puts a swap's function in the place of modules' `forward`."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from fnmatch import fnmatchcase
from threading import get_ident
from types import MethodType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import Module

from . import _native
from ._backends import replaced_forward
from ._compiled import is_compiled
from ._errors import InputError
from ._module_calls import Forward, ModuleCall
from ._native import Routing

Bind = Callable[[_native.Params], tuple[str, Forward]]
"""From a cell's parameters: text that tells their values apart, and the function that has them."""


_replayed_model: ContextVar[Module | None] = ContextVar("model", default=None)


@contextmanager
def replaying_on(model: Module | None) -> Iterator[None]:
    """Meanwhile, saved calls are of this model's layers."""
    token = _replayed_model.set(model)
    try:
        yield
    finally:
        _replayed_model.reset(token)


def _matches(pattern: str, path: str) -> bool:
    """A wildcard stands for part of one name, and the pattern for the path's last names."""
    wanted, names = pattern.split("."), path.split(".")
    return len(wanted) <= len(names) and all(map(fnmatchcase, names[-len(wanted) :], wanted))


class _Route:
    """The `forward` of one kernel and original. Compiled code is tied to it, so it is made once."""

    replacement: _native.Replacement
    quiet_thread: int | None = None
    """The thread that takes a sample now. Its calls are not told to the library, to save time."""
    ran_compiled = False

    def __init__(self, kernel: Forward, original: Forward) -> None:
        open_modules: list[Module] = []

        def watched(module: Module, args: Any, kwargs: dict[str, Any]) -> Any:
            call = ModuleCall(module, kernel, original, args, kwargs)
            self.replacement.take(call)
            return call.result

        def forward(module: Module, /, *args: Any, **kwargs: Any) -> Any:
            is_traced = is_dynamo_compiling()
            if not is_traced and self.quiet_thread != get_ident():
                return watched(module, args, kwargs)
            if open_modules and open_modules[-1] is module:  # the kernel calls the original
                return original(module, *args, **kwargs)
            open_modules.append(module)
            try:
                result = kernel(module, *args, **kwargs)
                if is_traced:  # the compiled code repeats this assignment each time it runs
                    self.ran_compiled = True
            except NotImplementedError:
                result = original(module, *args, **kwargs)
            finally:
                open_modules.pop()
            return result

        # transformers reads a forward's signature.
        self.forward = functools.wraps(original, assigned=(), updated=())(forward)


class ModuleSwap:
    """The modules of one class, or those of a model whose paths match a pattern."""

    bind: Bind

    def __init__(self, target: type[Module] | str, model: Module | None) -> None:
        self._target, self._model = target, model
        self._routes: dict[tuple[str, Forward], _Route] = {}

    def _owners(self) -> list[Any]:
        """The class, or the modules. A variant has others than its model had."""
        if not isinstance(self._target, str) or self._model is None:
            return [self._target]
        return [one for path, one in self._model.named_modules() if _matches(self._target, path)]

    def original_forward(self) -> Forward:
        owners = self._owners()
        if not owners:
            raise InputError(f"no module's path in the model matches '{self._target}'")
        return _unbound_forward(owners[0])

    @contextmanager
    def installed(
        self, replacement: _native.Replacement, params: _native.Params, routing: Routing
    ) -> Iterator[None]:
        key, kernel = ("original", None) if routing == Routing.original else self.bind(params)
        routes = set()
        with ExitStack() as patches:
            for owner in self._owners():
                if not isinstance(owner, type) and is_compiled(owner):
                    raise InputError(
                        f"'{self._target}' matches a module that is compiled, which the swap would "
                        "undo: swap its class, or compile the module round it"
                    )
                original = getattr(owner.forward, "__func__", owner.forward)
                if (key, original) not in self._routes:
                    unbound = _unbound_forward(owner)
                    self._routes[key, original] = _Route(kernel or unbound, unbound)
                route = self._routes[key, original]
                route.replacement, route.ran_compiled = replacement, False
                route.quiet_thread = get_ident() if routing == Routing.direct else None
                routes.add(route)
                is_class = isinstance(owner, type)
                forward = route.forward if is_class else MethodType(route.forward, owner)
                patches.enter_context(replaced_forward(owner, forward))
            try:
                yield
            finally:
                if any(route.ran_compiled for route in routes):
                    replacement.note_compiled_run()

    def restore(
        self, layer: str, settings: str, tensors: list[torch.Tensor], params: _native.Params
    ) -> ModuleCall:
        model = self._model if _replayed_model.get() is None else _replayed_model.get()
        if model is None:
            raise InputError("a saved call of a module needs its weights: give conform the model")
        module = model if layer == type(model).__name__ else dict(model.named_modules()).get(layer)
        if module is None:
            raise InputError(f"the call is of the layer '{layer}', which the model does not have")
        if not settings:
            raise InputError(f"the call of {layer} had state, such as a cache, which was not saved")
        try:
            return ModuleCall.restore(
                module, self.bind(params)[1], type(module).forward, settings, tensors
            )
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration) as error:
            raise InputError(f"the saved arguments of {layer} are damaged: {error!r}") from None


def _taking_module(bound: Forward) -> Forward:
    return lambda _module, /, *args, **kwargs: bound(*args, **kwargs)


def _unbound_forward(owner: Any) -> Forward:
    forward: Forward = owner.forward
    if isinstance(owner, type):
        return forward
    return forward.__func__ if isinstance(forward, MethodType) else _taking_module(forward)
