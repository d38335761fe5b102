"""Pipelines, trials and checks, and the form in which the compiled module calls them."""

import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from . import _native
from ._compiled import compilations, without_compiling
from ._errors import InputError
from ._layers import call_empty_layers, modules_as_layers
from ._native import Lap
from ._outputs import Outputs, named_tensors, require_timed_device
from ._packages import imported_packages
from ._params import Declared, Workload
from ._variants import variant_weight_bytes

T = TypeVar("T")


@dataclass(frozen=True)
class LoadContext:
    device: torch.device
    dtype: torch.dtype
    seed: int
    workloads: list[Workload]


class Cell:
    """One backend on one workload."""

    def __init__(self, native: _native.Cell, declared: Declared) -> None:
        self._native = native
        self.workload = Workload(native.workload, declared)
        self.backend = native.backend
        self.device = native.device
        self.dtype = native.dtype
        self.seed = native.seed

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """What the workload's backends share under that name, made by the first that asks.

        Keep inputs and caches here. A backend gets its own if it differs in a parameter that `make`
        read. It can be called only in `Pipeline.bind`.
        """
        return self._native.shared(name, make)


class CheckContext:
    """The outputs to check, by name, and those of the baseline."""

    def __init__(self, native: _native.CheckContext, lap: Lap) -> None:
        self._native = native
        self.outputs = native.outputs
        self.baseline = native.baseline
        self.lap = lap
        self.dtype = native.dtype
        self.kernel_only = native.kernel_only
        self.tolerance = native.tolerance

    def compare(
        self, actual: object, expected: object, precision: torch.dtype | None = None
    ) -> str | None:
        """Why they differ, or None. It allows the backend's tolerance, and records the error."""
        return self._native.compare(
            named_tensors(actual), named_tensors(expected), precision or self.dtype
        )


Check = Callable[[CheckContext], str | bool | None]


class Trial(ABC):
    """One cell's state."""

    input_key = ""
    """Not empty if the backend asked for other inputs. Only cells with equal keys are compared."""

    @abstractmethod
    def run(self, lap: Lap) -> object:
        """The timed work. NotImplementedError skips the cell."""

    def reset(self) -> None:  # noqa: B027
        """Override this to restore state before every run, untimed."""

    def check(self, context: CheckContext) -> str | bool | None:
        """Why the outputs are wrong, or None."""
        return None if context.kernel_only else context.compare(context.outputs, context.baseline)


class Pipeline(ABC):
    """A model with state of its own for each cell."""

    def load(self, context: LoadContext) -> None:  # noqa: B027
        """Called once, and reported as load time."""

    @abstractmethod
    def bind(self, cell: Cell) -> Trial | Callable[..., object]:
        """Called with the backend in force. Gives a Trial, or a function of nothing or of `lap`."""


def check_adapter(check: Check) -> Callable[[_native.CheckContext, Lap], str | None]:
    def adapter(native: _native.CheckContext, lap: Lap) -> str | None:
        try:
            fault = check(CheckContext(native, lap))
        except AssertionError as error:
            return str(error) or "an assertion of the check failed"
        if isinstance(fault, bool):
            return None if fault else "the check returned False"
        if fault is not None and not isinstance(fault, str):
            raise InputError(f"a check returns a reason, None or a bool, and not {fault!r}")
        return "the check returned empty text, and not None" if fault == "" else fault

    return adapter


def _takes_lap(function: Callable[..., object], position: int) -> bool:
    """Whether that positional argument is required or named `lap`."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in function
        return False
    positional = [
        p
        for p in signature.parameters.values()
        if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
    ]
    lap = positional[position] if position < len(positional) else None
    return lap is not None and (lap.default is lap.empty or lap.name == "lap")


def _require_workload_argument(function: Callable[..., object]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # a built-in function
        return
    try:
        signature.bind(*[None] * (2 if _takes_lap(function, 1) else 1))
    except TypeError:
        raise InputError(
            f"a pipeline's function takes (workload) or (workload, lap), and not {signature}"
        ) from None


@dataclass(frozen=True)
class TrialAdapter:
    device: torch.device
    work: Callable[[Any], object]
    """Takes the lap if `uses_lap`, and else a number of calls. It returns the last result."""
    uses_lap: bool
    reset: Callable[[], None] | None = None
    check: Callable[[_native.CheckContext, Lap], str | None] | None = None
    input_key: str = ""

    weight_bytes = staticmethod(variant_weight_bytes)
    compilations = staticmethod(compilations)
    without_compiling = staticmethod(without_compiling)
    modules_as_layers = staticmethod(modules_as_layers)
    call_empty_layers = staticmethod(call_empty_layers)
    packages = staticmethod(imported_packages)

    def outputs(self, result: object) -> Outputs:
        outputs = named_tensors(result)
        require_timed_device(outputs, self.device)
        return outputs


def _adapt_trial(trial: Trial | Callable[..., object], cell: Cell) -> TrialAdapter:
    if isinstance(trial, Trial):
        resets = getattr(trial.reset, "__func__", None) is not Trial.reset
        reset = trial.reset if resets else None
        check = check_adapter(trial.check)
        return TrialAdapter(cell.device, trial.run, True, reset, check, trial.input_key)
    if not callable(trial):
        raise InputError(f"Pipeline.bind must return a Trial or a function, and not {trial!r}")
    if _takes_lap(trial, 0):
        return TrialAdapter(cell.device, trial, True)

    def repeat(calls: int) -> object:
        for _ in itertools.repeat(None, calls - 1):
            trial()
        return trial()

    return TrialAdapter(cell.device, repeat, False)


def _adapt_function(function: Callable[..., object], cell: Cell) -> TrialAdapter:
    workload = cell.workload
    if _takes_lap(function, 1):
        return TrialAdapter(cell.device, lambda lap: function(workload, lap), True)

    def repeat(calls: int) -> object:
        for _ in itertools.repeat(None, calls - 1):
            function(workload)
        return function(workload)

    return TrialAdapter(cell.device, repeat, False)


def _without_autocast_cache(adapter: TrialAdapter) -> TrialAdapter:
    """A context lasts for a whole sample, whose first call alone would convert the weights."""

    def work(lap: Lap) -> object:
        result = adapter.work(lap if adapter.uses_lap else 1)
        torch.clear_autocast_cache()
        return result

    return replace(adapter, work=work, uses_lap=True)


class PipelineAdapter:
    def __init__(self, pipeline: Pipeline | Callable[..., object], declared: Declared) -> None:
        if isinstance(pipeline, type) and issubclass(pipeline, Pipeline):
            pipeline = pipeline()
        if not isinstance(pipeline, Pipeline):
            if not callable(pipeline):
                raise InputError(f"a pipeline is a function or a Pipeline, and not {pipeline!r}")
            _require_workload_argument(pipeline)
        self._pipeline = pipeline
        self._declared = declared

    def load(
        self, device: torch.device, dtype: torch.dtype, seed: int, natives: list[_native.Workload]
    ) -> None:
        if isinstance(self._pipeline, Pipeline):
            workloads = [Workload(native, self._declared) for native in natives]
            self._pipeline.load(LoadContext(device, dtype, seed, workloads))

    def bind(self, native: _native.Cell) -> TrialAdapter:
        cell = Cell(native, self._declared)
        if isinstance(self._pipeline, Pipeline):
            adapter = _adapt_trial(self._pipeline.bind(cell), cell)
        else:
            adapter = _adapt_function(self._pipeline, cell)
        if torch.is_autocast_enabled(cell.device.type):
            return _without_autocast_cache(adapter)
        return adapter
