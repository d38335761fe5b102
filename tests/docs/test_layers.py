import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[2] / "scripts/check_layers.py"


@pytest.mark.parametrize(
    ("file", "include", "fault"),
    [
        ("lib/run/a.cpp", '"core/a.hpp"', ""),
        ("lib/timing/a.cpp", "<ATen/ATen.h>", ""),
        ("lib/core/a.cpp", '"run/a.hpp"', "is above core"),
        ("lib/core/a.cpp", '"../run/a.hpp"', "must be named from the top"),
        ("lib/report/a.cpp", '"torchlap/torchlap.hpp"', "is above report"),
        ("lib/workers/a.cpp", "<c10/core/Device.h>", "is libtorch"),
        ("include/torchlap/run/a.hpp", '"core/a.hpp"', "is not public"),
        ("bench/command/a.cpp", '"core/a.hpp"', "is not public"),
        ("bench/command/a.cpp", '"../../lib/core/a.hpp"', "is not public"),
    ],
)
def test_the_linter_holds_the_layers(tmp_path, file, include, fault):
    for name, text in [
        ("lib/core/a.hpp", ""),
        ("lib/run/a.hpp", ""),
        (file, f"#include {include}\n"),
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert done.returncode == (1 if fault else 0)
    assert fault in done.stdout
