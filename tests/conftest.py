import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# A shell's background job starts with Ctrl-C ignored, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build():
    """The build folder under test."""
    return Path(os.environ.get("TORCHLAP_BUILD", ROOT / "build/cpu")).resolve()


@pytest.fixture
def run(build, tmp_path):
    """Runs a built program in a scratch folder, and asserts its exit status."""

    def run_program(program, *arguments, status=0, env=None, timeout=900):
        done = subprocess.run(
            [build / "bin" / program, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
        )
        assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
        return done

    return run_program


@pytest.fixture
def measure(run, tmp_path):
    """Runs a measuring program into `tmp_path / "out"`, and returns its results.json."""

    def measure_program(program, *arguments, **options):
        run(program, *arguments, "--out", tmp_path / "out", **options)
        return json.loads((tmp_path / "out/results.json").read_text())

    return measure_program
