"""Results, as results.json has them."""

import html
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._errors import Error, InputError
from ._params import Value


@dataclass(frozen=True)
class CellResult:
    """One backend on one workload."""

    workload: str
    backend: str
    status: str
    reason: str
    params: dict[str, Value]
    samples_s: list[float]
    metrics: dict[str, float]
    stages: dict[str, float]
    """Seconds in one call, by the stage's path."""
    notes: dict[str, str]
    warnings: list[str]
    kernel: str
    layers: dict[str, float]
    """The error that each layer adds, by its path, in the order of the run."""
    breakdown: list[dict[str, Any]]
    """Where the time goes: rows of `layer`, `calls`, `share` and `operators`, the largest first."""
    packages: dict[str, str]


@dataclass(frozen=True)
class Comparison:
    """One backend against the baseline, on one workload."""

    workload: str
    backend: str
    baseline: str
    speedup: float
    interval: tuple[float | None, float | None]
    verdict: str
    pairing: str
    warnings: list[str]
    differences: list[dict[str, Any]]
    """With `explain`: rows of `layer`, `extra`, `interval` and `operators`, the largest first."""
    unexplained: float | None


def _cell(stored: dict[str, Any]) -> CellResult:
    return CellResult(
        **{key: stored[key] for key in ("workload", "backend", "status", "reason", "params")},
        samples_s=stored["samples_s"],
        metrics={name: metric["value"] for name, metric in stored["metrics"].items()},
        stages={stage["name"]: stage["seconds"] for stage in stored["stages"]},
        notes=stored["notes"],
        warnings=stored["warnings"],
        kernel=stored.get("kernel", ""),
        layers={layer["layer"]: layer["error"] for layer in stored.get("layers", [])},
        breakdown=stored.get("breakdown", []),
        packages=stored.get("packages", {}),
    )


def _comparison(stored: dict[str, Any]) -> Comparison:
    keys = ("workload", "backend", "baseline", "speedup", "verdict", "pairing", "warnings")
    return Comparison(
        **{key: stored[key] for key in keys},
        interval=tuple(stored["interval"]),
        differences=stored.get("differences", []),
        unexplained=stored.get("unexplained"),
    )


class Results:
    """All that a study found. It prints as the console's report, and shows as the HTML one."""

    def __init__(self, native: _native.Results) -> None:
        self._native = native
        stored = json.loads(native.to_json())
        self.study: str = stored["study"]
        self.complete: bool = stored["complete"]
        self.environment: dict[str, Value] = stored["environment"]
        self.warnings: list[str] = stored["warnings"]
        self.errors: list[str] = stored["errors"]
        self.cells = [_cell(cell) for cell in stored["cells"]]
        self.comparisons = [_comparison(comparison) for comparison in stored["comparisons"]]
        self.choices: dict[str, str | None] = stored["choices"]

    def choice(self, workload: str) -> str | None:
        """The backend that the answer says to use or keep on a workload, if it names one."""
        if workload not in self.choices:
            raise Error(f"there is no workload '{workload}'")
        return self.choices[workload]

    def cell(self, workload: str, backend: str) -> CellResult:
        backend = _native.without_secrets(backend)
        for cell in self.cells:
            if (cell.workload, cell.backend) == (workload, backend):
                return cell
        raise Error(f"there is no cell of '{backend}' on '{workload}'")

    def comparison(self, workload: str, backend: str) -> Comparison:
        backend = _native.without_secrets(backend)
        for comparison in self.comparisons:
            if (comparison.workload, comparison.backend) == (workload, backend):
                return comparison
        raise Error(f"'{backend}' was not compared on '{workload}'")

    def exit_status(self) -> int:
        """0 if the study is complete, some cell is `ok` and the rest are `ok` or `skipped`."""
        return self._native.exit_status()

    def to_json(self) -> str:
        """The text of results.json."""
        return self._native.to_json()

    def rows(self) -> list[dict[str, Any]]:
        """One dict a cell, for `pandas.DataFrame`, with keys named as results.csv's columns."""
        compared = {(c.workload, c.backend): c for c in self.comparisons}
        rows = []
        for cell in self.cells:
            row = {key: getattr(cell, key) for key in ("workload", "backend", "status", "reason")}
            if comparison := compared.get((cell.workload, cell.backend)):
                row |= {key: getattr(comparison, key) for key in ("baseline", "verdict", "speedup")}
                row["speedup_low"], row["speedup_high"] = comparison.interval
                row["pairing"] = comparison.pairing
            row |= {name: value for name, value in cell.metrics.items() if name not in row}
            row |= {f"stage:{name}": seconds for name, seconds in cell.stages.items()}
            row |= {f"param:{name}": value for name, value in cell.params.items()}
            rows.append(row)
        return rows

    def report(self, *reporters: "AnyReporter") -> None:
        self._native.report([native_reporter(reporter) for reporter in reporters])

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Writes every report that the command writes into `--out`.

        Raises InputError if a report would replace a file of your own, which stays as it is.
        """
        self.report(_native.claim_folder(folder), *_native.folder_reporters(folder))

    def check_golden(
        self,
        file: str | os.PathLike[str],
        *,
        tolerance: float = _native.GOLDEN_TOLERANCE,
        device_key: str = "",
    ) -> _native.GoldenReport:
        """Holds the results to a golden file. The report is true if they pass."""
        return self._native.check_golden(file, tolerance, device_key)

    def update_golden(
        self,
        file: str | os.PathLike[str],
        *,
        tolerance: float = _native.GOLDEN_TOLERANCE,
        mean: bool = False,
        device_key: str = "",
        no_time: bool = False,
    ) -> None:
        """Stores the values as the goldens of this device. Raises Error if the run failed."""
        self._native.update_golden(file, tolerance, mean, device_key, no_time)

    def __repr__(self) -> str:
        return self._native.to_text()

    def _repr_html_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "report.html")
            self.report(_native.html_reporter(file))
            page = html.escape(file.read_text(encoding="utf-8"))
        # A frame keeps the page's style out of the notebook's.
        style = "width: 100%; height: 48em; border: 0"
        return f'<div><iframe sandbox srcdoc="{page}" style="{style}"></iframe></div>'


AnyReporter = _native.Reporter | Callable[[Results], object]


def native_reporter(reporter: AnyReporter) -> _native.Reporter:
    if isinstance(reporter, _native.Reporter):
        return reporter
    if not callable(reporter):
        raise InputError(f"a reporter is one of torchlap's or a function, and not {reporter!r}")
    return _native.function_reporter(lambda native: reporter(Results(native)))


def read_results(file: str | os.PathLike[str]) -> Results:
    """Reads a results.json. Raises InputError with the place and cause."""
    return Results(_native.read_results(file))
