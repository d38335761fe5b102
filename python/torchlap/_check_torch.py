"""Imported before the compiled module, since libtorch's ABI changes with each minor release."""

from pathlib import Path

import torch

BUILT_FOR = (Path(__file__).parent / "torch_version.txt").read_text().strip()

if not torch.__version__.startswith(f"{BUILT_FOR}."):
    raise ImportError(
        f"this torchlap was built for torch {BUILT_FOR}, and torch {torch.__version__} is "
        "installed; build it again with: pip install --no-build-isolation --no-cache-dir "
        "--no-deps --force-reinstall SOURCE"
    )
