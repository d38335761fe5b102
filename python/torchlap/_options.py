"""A study's options, and the common flags of a script."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

import torch

from . import _native
from ._errors import InputError
from ._params import Params


class StudyOptions(TypedDict, total=False):
    """As in C++, with times in seconds."""

    device: torch.device | str
    dtype: torch.dtype | str | None
    budget: float | None
    seed: int
    threads: int | None
    stream: torch.Stream | None
    timer: Literal["host", "event", "graph"] | None
    cache: Literal["warm", "cold"] | None
    check: bool
    rounds: int | None
    min_warm_up: float
    delay: float
    require: Sequence[str]
    capture_cases: str | os.PathLike[str]
    trace_folder: str | os.PathLike[str]
    stop: _native.StopSource
    console: bool
    default_budget: float
    pairing: Literal["auto", "runs", "calls"]
    sweep: bool
    call_folder: str | os.PathLike[str]
    save_call: int
    save_failing_calls: bool
    remove_launch_gaps: bool | None
    count_launches: bool
    quality: str
    explain: bool


class Options:
    """The command line of a script, as `torchlap.main` gives it. Pass it on to `Study`."""

    def __init__(self, native: _native.Options, flags: Mapping[str, Any]) -> None:
        self._native = native
        self.device = native.device
        self.dtype = native.dtype
        self.seed = native.seed
        self.backends = native.backends
        self.params = Params(native.params, {})
        self.out = native.out
        self.flags = flags


def dtype_name(dtype: torch.dtype | str) -> str:
    return str(dtype).removeprefix("torch.")


def native_options(options: Options | None, keywords: Mapping[str, Any]) -> _native.Options:
    if not isinstance(options, Options | None):
        raise InputError(f"a study's options are keywords or those of main, and not {options!r}")
    native = _native.Options() if options is None else options._native.copy()
    defaults = {"device": "auto"} if options is None else {}
    for name, value in {**defaults, **keywords}.items():
        if value is not None or name == "device" or name not in StudyOptions.__annotations__:
            native.set(name, dtype_name(value) if name == "dtype" else value)
    return native
