"""Imported before the compiled module, which loads only beside the torch that it was built for."""

from pathlib import Path

import torch

BUILT_FOR = (Path(__file__).parent / "torch_version.txt").read_text().strip()
_CUDA = f"with CUDA {torch.version.cuda.split('.')[0]}" if torch.version.cuda else "without CUDA"

if f"{'.'.join(torch.__version__.split('.')[:2])} {_CUDA}" != BUILT_FOR:
    raise ImportError(
        f"this torchlap was built for torch {BUILT_FOR}, and torch {torch.__version__} {_CUDA} is "
        "installed; take the wheel for that torch, or build one with: pip install "
        "--no-build-isolation --no-cache-dir --no-deps --force-reinstall SOURCE"
    )
