"""Tests a kernel against its reference."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch

from . import _kernels, _native
from ._backends import Backend, native_backend
from ._errors import InputError, collect_tracebacks
from ._module_swaps import replaying_on
from ._options import dtype_name
from ._params import as_list


class Conformance:
    """What `conform` found. It is true if some case passed and none failed."""

    def __init__(self, native: _native.Conformance, tracebacks: Mapping[str, str]) -> None:
        self._native = native
        self.ok = native.ok()
        self.passed = native.passed
        self.skipped = native.skipped
        self.failures = native.failures
        self.not_run = native.not_run
        self.coverage = native.coverage
        self.error = native.error
        details = [failure.detail for failure in self.failures]
        self.tracebacks = [text for summary, text in tracebacks.items() if summary in details]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        counts = self._native.to_string(lambda line: f"cases=[{json.dumps(line)}]")
        return "".join([counts, *self.tracebacks])


def conform(
    kernel: Backend | Callable[..., Any] | str,
    *,
    device: torch.device | str = "auto",
    dtypes: Iterable[torch.dtype | str] | None = None,
    head_dims: Iterable[int] = (),
    without: Iterable[str] = (),
    seed: int = 0,
    gradients: bool = False,
    cases: Iterable[str | os.PathLike[str]] = (),
    max_failures: int = 3,
    large: bool = False,
    tolerance: float | None = None,
    budget: float = 0,
    model: torch.nn.Module | None = None,
) -> Conformance:
    """Holds a kernel, a function or a backend's name against an fp64 reference.

    `dtypes`, `head_dims` and `without` (among `claim_names()`) narrow what it claims. `cases` are
    lines or saved calls to run in place of the suite. A swap has no suite: its `cases` are saved
    calls, which are also run with other sizes, strides and values. Those of a module need `model`.
    After the suite, new cases are drawn until `budget` seconds have passed in all.
    """
    if not isinstance(kernel, Backend | str | AbstractContextManager):
        kernel = _kernels.kernel(kernel)
    sizes = as_list("head_dims", head_dims)
    if not all(isinstance(size, int) and 1 <= size <= 4096 for size in sizes):
        raise InputError(f"head_dims is {sizes}, but a head size is from 1 to 4096")
    if max_failures < 1:
        raise InputError(f"max_failures is {max_failures}, but must be at least 1")
    support = _native.Support(
        None if dtypes is None else [dtype_name(dtype) for dtype in as_list("dtypes", dtypes)],
        sizes,
        as_list("without", without),
    )
    lines = [os.fspath(case) for case in as_list("cases", cases)]
    with collect_tracebacks() as tracebacks, replaying_on(model):
        native = _native.conform(
            native_backend(kernel),
            str(device),
            support,
            seed,
            gradients,
            lines,
            max_failures,
            large,
            tolerance,
            budget,
        )
    return Conformance(native, tracebacks)
