"""Studies."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, Unpack

import torch

from . import _native
from ._backends import Backend, Context, as_backend
from ._errors import InputError
from ._options import Options, StudyOptions, native_options
from ._params import Value, as_list, as_value, native_params
from ._pipeline import Check, Pipeline, PipelineAdapter, check_adapter
from ._results import AnyReporter, Results, native_reporter


class Study:
    """A pipeline, the backends to compare and the workloads to compare them on."""

    def __init__(
        self, name: str, options: Options | None = None, **keywords: Unpack[StudyOptions]
    ) -> None:
        self._name = name
        self._options = native_options(options, keywords)
        # The library's study is made for each run: the garbage collector cannot see into it, and
        # would never free a model that refers to this object.
        self._steps: list[Callable[[_native.Study], object]] = []
        self._defined: dict[str, Backend] = {}
        self._chosen: list[str] = []
        self._declared: dict[str, list[Value]] = {}

    def _add(self, step: Callable[[_native.Study], object]) -> Self:
        self._steps.append(step)
        return self

    def pipeline(self, pipeline: Pipeline | Callable[..., object]) -> Self:
        """A Pipeline, `run(workload)` or `run(workload, lap)`. What it returns is checked."""
        adapter = PipelineAdapter(pipeline, self._declared)
        return self._add(lambda study: study.pipeline(adapter))

    def study_for_dtype(self, make: Callable[[torch.dtype], "Study"]) -> Self:
        """Makes the study again for backends with the part `dtype`. `main` needs none.

        Their cells take the pipeline, context managers and kernel from that study.
        """

        def adapter(dtype: torch.dtype) -> _native.Study:
            remade = make(dtype)
            if not isinstance(remade, Study):
                raise InputError(f"study_for_dtype must give a Study, and not {remade!r}")
            return remade._build()

        return self._add(lambda study: study.study_for_dtype(adapter))

    def pipeline_for_dtype(
        self, make: Callable[[torch.dtype], Pipeline | Callable[..., object]]
    ) -> Self:
        """As `study_for_dtype`, but it makes only the pipeline again.

        A cell is `unused` if its context manager is not seen to act on that copy.
        """

        def adapter(dtype: torch.dtype) -> PipelineAdapter:
            return PipelineAdapter(make(dtype), self._declared)

        return self._add(lambda study: study.pipeline_for_dtype(adapter))

    def backends(self, backends: Iterable[str | Backend | Context]) -> Self:
        """Chooses the backends. The first is the baseline. One replaces an earlier namesake."""
        chosen = [
            backend if isinstance(backend, str) else as_backend(backend)
            for backend in as_list("the backends", backends)
        ]
        for backend in chosen:
            if not isinstance(backend, str):
                self._defined.pop(backend.name, None)
        self._chosen = []
        for backend in chosen:
            self.backend(backend)
        return self

    def backend(self, backend: str | Backend | Context) -> Self:
        """Adds one to the chosen backends."""
        if not isinstance(backend, str):
            made = as_backend(backend)
            self.define(made)
            backend = made.name
        self._chosen.append(backend)
        return self

    def define(self, backend: Backend) -> Self:
        """Makes a backend known by its name, as to `--backends`, without choosing it."""
        backend = as_backend(backend)
        if self._defined.setdefault(backend.name, backend) is not backend:
            raise InputError(
                f"two backends are named '{backend.name}'; kernel and Backend take another name"
            )
        return self

    def workload(
        self,
        name: str,
        prompts: Iterable[str] = (),
        params: Mapping[str, Value] | None = None,
        *,
        check: bool = True,
    ) -> Self:
        texts = as_list("the prompts", prompts)
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"the prompts of the workload '{name}' must be text")
        values = dict(native_params(params).items())
        for key, value in values.items():
            self._declared.setdefault(key, []).append(value)
        return self._add(
            lambda study: study.workload(
                _native.Workload(name, texts, native_params(values), check)
            )
        )

    def axis(self, name: str, values: Iterable[Value]) -> Self:
        """Makes each workload into one for each value of that parameter."""
        points = [as_value(name, value) for value in as_list("the values of an axis", values)]
        self._declared.setdefault(name, []).extend(points)
        return self._add(lambda study: study.axis(name, points))

    def check(self, check: Check) -> Self:
        """Replaces the check of outputs. A reason, False or an AssertionError means `wrong`."""
        return self._add(lambda study: study.check(check_adapter(check)))

    def reporter(self, reporter: AnyReporter) -> Self:
        """Adds one of torchlap's reporters, or a function that takes the results."""
        return self._add(lambda study: study.reporter(native_reporter(reporter)))

    def columns(self, titles: Mapping[str, str]) -> Self:
        """The metrics that tables show, each with its title."""
        columns = list(titles.items())
        return self._add(lambda study: study.columns(columns))

    def fact(self, name: str, value: Value) -> Self:
        """Records a setting, such as "model", in the environment and in the study's identity."""
        checked = as_value(name, value)
        return self._add(lambda study: study.fact(name, checked))

    def input_file(self, name: str, path: str | os.PathLike[str]) -> Self:
        """Adds a digest of a file or folder, such as the weights, to the study's identity."""
        return self._add(lambda study: study.input_file(name, path))

    def warning(self, text: str) -> Self:
        return self._add(lambda study: study.warning(text))

    def run(self) -> Results:
        """Measures in this process. A fault in one cell is that cell's status.

        Raises InputError for a study that cannot run, Error if `Pipeline.load` raises, and
        KeyboardInterrupt after the reporters have had what was finished.
        """
        flush_output()
        return Results(self._build().run())

    def _build(self) -> _native.Study:
        study = _native.Study(self._name, self._options)
        for backend in self._defined.values():
            study.define(backend._native)
        study.backends(self._chosen)
        for step in self._steps:
            step(study)
        return study


def flush_output() -> None:
    """The library prints past Python's buffers."""
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
