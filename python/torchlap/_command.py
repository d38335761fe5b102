"""The `torchlap` command of a pip install."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

import torch


def _append(variable: str, folders: list[Path]) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [os.getenv(variable), *map(str, folders)]))


def main() -> NoReturn:
    package = Path(__file__).parent
    # A wheel's run path leads to a torch beside it, and a venv may take its torch from elsewhere.
    if (site := Path(torch.__file__).parents[1]) != package.parent:
        _append("LD_LIBRARY_PATH", [site / "torch/lib", *site.glob("nvidia/*/lib")])
    _append("PATH", [Path(sysconfig.get_path("scripts"))])  # for hf, in a venv that is not active
    os.execv(package / "bin/torchlap", ["torchlap", *sys.argv[1:]])
