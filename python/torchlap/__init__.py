"""Benchmarks PyTorch pipelines: which backend is faster, by how much, and is it still right."""

from . import _check_torch  # noqa: F401

# isort: split
from . import testing
from ._backends import Backend, with_kernel
from ._compiled import compiled
from ._conformance import Conformance, conform
from ._errors import Error, InputError
from ._kernels import Kernel, kernel
from ._main import Flag, main
from ._native import (
    GoldenReport,
    Lap,
    Reporter,
    StopSource,
    chart_reporter,
    claim_names,
    csv_reporter,
    html_reporter,
    json_reporter,
    kernel_names,
    markdown_reporter,
)
from ._native import version as _version
from ._options import Options
from ._params import Params, Workload
from ._pipeline import Cell, CheckContext, LoadContext, Pipeline, Trial
from ._results import CellResult, Comparison, Results, read_results
from ._study import Study
from ._swaps import Swap, swap
from ._variants import variant

__version__ = _version()
__all__ = [
    "Backend",
    "Cell",
    "CellResult",
    "CheckContext",
    "Comparison",
    "Conformance",
    "Error",
    "Flag",
    "GoldenReport",
    "InputError",
    "Kernel",
    "Lap",
    "LoadContext",
    "Options",
    "Params",
    "Pipeline",
    "Reporter",
    "Results",
    "StopSource",
    "Study",
    "Swap",
    "Trial",
    "Workload",
    "chart_reporter",
    "claim_names",
    "compiled",
    "conform",
    "csv_reporter",
    "html_reporter",
    "json_reporter",
    "kernel",
    "kernel_names",
    "main",
    "markdown_reporter",
    "read_results",
    "swap",
    "testing",
    "variant",
    "with_kernel",
]
