"""The `torchlap` command of a pip install."""

import os
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    os.execv(Path(__file__).parent / "bin/torchlap", ["torchlap", *sys.argv[1:]])
