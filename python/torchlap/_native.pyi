import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar, Literal, ParamSpec, TypeVar

import torch

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Value = bool | int | float | str
_Path = str | os.PathLike[str]
_Outputs = dict[str, torch.Tensor]

GOLDEN_TOLERANCE: float

def version() -> str: ...

class Params:
    def __init__(self, items: list[tuple[str, _Value]], /) -> None: ...
    def contains(self, name: str, /) -> bool: ...
    def items(self) -> list[tuple[str, _Value]]: ...
    def read(self, name: str, like: _Value, /) -> _Value: ...

class Workload:
    name: str
    prompts: list[str]
    params: Params
    def __init__(self, name: str, prompts: list[str], params: Params, check: bool, /) -> None: ...

class Backend:
    name: str
    def __init__(
        self,
        name: str,
        params: Params,
        make_context: Callable[[], object] | None,
        changes_operators: bool,
        changes_values: bool,
        environment: dict[str, str],
        configurations: list[Params],
        /,
    ) -> None: ...
    def combine(self, second: Backend, name: str, /) -> Backend: ...
    def describe(self) -> list[tuple[str, str]]: ...

def parse_backend(text: str, /) -> Backend: ...
def is_kernel(name: str, /) -> bool: ...
def kernel_names() -> list[str]: ...
def kernel_backend(
    name: str,
    function: Callable[..., object],
    arguments: Sequence[tuple[str, str, _Value | list[int] | None]],
    keywords: tuple[str, ...],
    log_sum_exp: bool,
    /,
) -> Backend: ...
def with_kernel(function: Callable[_P, _T], /) -> Callable[_P, _T]: ...

class SwapMode:
    on: ClassVar[SwapMode]
    off: ClassVar[SwapMode]
    tracing: ClassVar[SwapMode]
    name: str
    value: int

class Routing:
    watched: ClassVar[Routing]
    direct: ClassVar[Routing]
    original: ClassVar[Routing]
    name: str
    value: int

class Replacement:
    def take(self, call: object, /) -> None: ...
    def note_compiled_run(self) -> None: ...

def full_operator_name(name: str, /) -> str: ...
def operator_arguments(name: str, /) -> list[tuple[str, bool, bool]]: ...
def operator_swap(
    target: str,
    name: str,
    plan: Callable[[Params], Callable[..., object]],
    taken: int,
    parameters: list[str],
    /,
) -> Backend: ...
def module_swap(
    target: str, name: str, swap: object, parameters: list[str], owner: object, /
) -> Backend: ...
def exchange_swap_mode(mode: SwapMode, /) -> SwapMode: ...
def kernels_in_force() -> tuple[str, bool]: ...
def traced_replacements() -> list[Replacement]: ...

class Support:
    def __init__(
        self, dtypes: list[str] | None, head_dims: list[int], without: list[str], /
    ) -> None: ...

class Failure:
    check: str
    found: str
    shrunk: str
    detail: str
    cause: str
    error: float | None
    claims: list[str]

class Conformance:
    passed: int
    skipped: dict[str, int]
    failures: list[Failure]
    not_run: int
    coverage: dict[str, int]
    error: float
    def ok(self) -> bool: ...
    def to_string(self, rerun: Callable[[str], str], /) -> str: ...

def claim_names() -> list[str]: ...
def conform(
    backend: Backend,
    device: str,
    support: Support,
    seed: int,
    gradients: bool,
    cases: list[str],
    max_failures: int,
    large: bool,
    tolerance: float | None,
    budget: float,
    /,
) -> Conformance: ...

class Stage:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class LayerWatcher:
    def only_times(self) -> bool: ...
    def skip(self) -> None: ...
    def enter(
        self, path: str, inputs: list[tuple[str, torch.Tensor]]
    ) -> dict[int, torch.Tensor]: ...
    def leave(self, outputs: list[tuple[str, torch.Tensor]]) -> dict[int, torch.Tensor]: ...

def begin_layer(path: str, /) -> None: ...
def end_layer() -> None: ...
def layer_watcher() -> LayerWatcher | None: ...

class Lap:
    """What a run may touch, on the thread that runs the pipeline."""

    @property
    def device(self) -> torch.device: ...
    @property
    def checking(self) -> bool:
        """True in the untimed run whose outputs are checked."""
    @property
    def generator(self) -> torch.Generator:
        """It starts from the study's seed in every run."""
    def stage(self, name: str) -> Stage:
        """For `with`. It never waits for the device."""
    def count(self, name: str, amount: float) -> None:
        """Adds to the metrics NAME and NAME_per_second."""
    def record(
        self,
        name: str,
        value: float,
        unit: str = "",
        better: Literal["higher", "lower", "neither"] = "neither",
    ) -> None:
        """A figure of this run, reported as its median over the samples."""
    def note(self, name: str, text: str) -> None: ...
    def backend_took_effect(self) -> None:
        """Says so where no attention call reached the backend's kernel."""
    def outputs_vary(self) -> None:
        """Says that right runs may give different outputs."""

class Cell:
    workload: Workload
    backend: str
    device: torch.device
    dtype: torch.dtype
    seed: int
    def shared(self, name: str, make: Callable[[], _T], /) -> _T: ...

class CheckContext:
    outputs: _Outputs
    baseline: _Outputs
    dtype: torch.dtype
    kernel_only: bool
    tolerance: float | None
    def compare(
        self, actual: _Outputs, expected: _Outputs, precision: torch.dtype, /
    ) -> str | None: ...

class Reporter: ...

class GoldenReport:
    @property
    def passed(self) -> bool: ...
    @property
    def failures(self) -> list[str]: ...
    def write(self, folder: _Path) -> None:
        """Writes job_summary.md and junit.xml."""
    def __bool__(self) -> bool: ...

class Results:
    def exit_status(self) -> int: ...
    def to_json(self) -> str: ...
    def to_text(self) -> str: ...
    def report(self, reporters: list[Reporter], /) -> None: ...
    def check_golden(self, file: _Path, tolerance: float, device_key: str, /) -> GoldenReport: ...
    def update_golden(
        self, file: _Path, tolerance: float, mean: bool, device_key: str, no_time: bool, /
    ) -> None: ...

def read_results(file: _Path, /) -> Results: ...
def function_reporter(function: Callable[[Results], object], /) -> Reporter: ...
def json_reporter(file: _Path) -> Reporter: ...
def csv_reporter(file: _Path) -> Reporter: ...
def markdown_reporter(file: _Path) -> Reporter: ...
def html_reporter(file: _Path) -> Reporter: ...
def chart_reporter(folder: _Path) -> Reporter: ...
def claim_folder(folder: _Path, /) -> Reporter: ...
def without_secrets(backend: str, /) -> str: ...
def folder_reporters(folder: _Path, /) -> list[Reporter]: ...

class StopSource:
    """For a study's option `stop`."""

    def request_stop(self) -> None:
        """From any thread. The study ends between samples, with unfinished cells `pending`."""

class Options:
    device: torch.device
    dtype: torch.dtype
    seed: int
    backends: list[str]
    params: Params
    out: Path
    def copy(self) -> Options: ...
    def set(self, name: str, value: object, /) -> None: ...

class Study:
    def __init__(self, name: str, options: Options, /) -> None: ...
    def pipeline(self, adapter: object, /) -> None: ...
    def study_for_dtype(self, make: Callable[[torch.dtype], Study], /) -> None: ...
    def pipeline_for_dtype(self, make: Callable[[torch.dtype], object], /) -> None: ...
    def backends(self, names: list[str], /) -> Study: ...
    def define(self, backend: Backend, /) -> Study: ...
    def workload(self, workload: Workload, /) -> Study: ...
    def axis(self, name: str, values: list[_Value], /) -> Study: ...
    def check(self, adapter: Callable[[CheckContext, Lap], str | None], /) -> None: ...
    def reporter(self, reporter: Reporter, /) -> Study: ...
    def columns(self, titles: list[tuple[str, str]], /) -> None: ...
    def fact(self, name: str, value: _Value | bytes, /) -> Study: ...
    def input_file(self, name: str, path: _Path, /) -> Study: ...
    def warning(self, text: str, /) -> Study: ...
    def run(self) -> Results: ...

def main(
    arguments: list[bytes],
    worker_arguments: list[bytes],
    description: str,
    flags: list[tuple[str, _Value, str]],
    make_study: Callable[[Options, list[_Value | bytes]], Study],
    source_files: Callable[[], list[bytes]],
    /,
) -> int: ...
