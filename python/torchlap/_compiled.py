"""torch.compile as a backend, with the backend's other kernels compiled in."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import torch
from torch.nn import Module

from . import _native
from ._backends import Backend, replaced_forward
from ._errors import InputError

Function = Callable[..., Any]

_uncompiled_runs: list[None] = []
_kernel_keys: set[str] = set()
"""One for each set of kernels that code has been compiled with."""


def is_compiled(module: Module) -> bool:
    forward = vars(module).get("forward")
    return not _uncompiled_runs and (
        hasattr(forward, "_torchdynamo_orig_callable")
        or hasattr(forward, "_torchlap_compiled")
        or module._compiled_call_impl is not None
        or "_orig_mod" in module._modules
    )


def compilations() -> int:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return 0 if frames is None else int(frames.FRAME_COMPILE_COUNTER.total())


@contextmanager
def without_compiling() -> Iterator[None]:
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        _uncompiled_runs.append(None)
        stack.callback(_uncompiled_runs.pop)
        yield


def _compiled_forward(module: Module, options: dict[str, Any], compilers: dict[str, Any]) -> Any:
    """A `forward` that has compiled code of its own for each set of kernels."""
    own = vars(module).get("forward")
    made = {("", type(module).forward): torch.compile(module.forward, **options)}

    @functools.wraps(module.forward, updated=())
    def forward(*args: Any, **kwargs: Any) -> Any:
        key, has_attention = _native.kernels_in_force()
        written = type(module).forward
        if (key, written) not in made:
            if key and key not in compilers:
                from ._compiled_swaps import compiler_with_swaps

                _kernel_keys.add(key)
                compilers[key] = compiler_with_swaps(options.get("backend"), has_attention)
            chosen = options | {"backend": compilers[key]} if key else options
            made[key, written] = torch.compile(own or MethodType(written, module), **chosen)
        return made[key, written](*args, **kwargs)

    forward._torchlap_compiled = True  # type: ignore[attr-defined]
    return forward


def compiled(module: Module | Iterable[Module], name: str = "compiled", **options: Any) -> Backend:
    """A backend under which `module` runs as `torch.compile(module, **options)` does.

    A list or a ModuleList of blocks is compiled block by block. Swaps and an attention kernel that
    are added to the backend are compiled in.
    """
    modules = list(module) if isinstance(module, list | tuple | torch.nn.ModuleList) else [module]
    compilers: dict[str, Any] = {}
    forwards = {}
    for one in modules:
        if not isinstance(one, Module):
            raise InputError(f"compiled takes a torch.nn.Module, and not a {type(one).__name__}")
        forwards[one] = _compiled_forward(one, options, compilers)

    @contextmanager
    def swapped() -> Iterator[None]:
        config = torch._dynamo.config
        with ExitStack() as patches:
            # All of a function's compiled forms count against one limit, past which it runs
            # eagerly. This backend's own kernels may be one more set.
            limit = config.recompile_limit * (len(_kernel_keys) + 1)
            patches.enter_context(config.patch(recompile_limit=limit))
            for one, forward in forwards.items():
                patches.enter_context(replaced_forward(one, forward))
            yield

    return Backend(name, swapped)
