"""Exports a layer of attention as FOLDER/layer.pt2, with input.npy and its eager output.npy."""

import argparse
from pathlib import Path

import numpy as np
import torch

WIDTH, HEADS = 512, 8


class Layer(torch.nn.Module):
    """It takes and gives fp32, which .npy files can hold, and computes in `dtype`."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.inward = torch.nn.Linear(WIDTH, 3 * WIDTH, dtype=dtype)
        self.outward = torch.nn.Linear(WIDTH, WIDTH, dtype=dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.inward(x.to(self.inward.weight.dtype)).unflatten(2, (3, HEADS, -1))
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.outward(mixed.transpose(1, 2).flatten(2)).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", type=torch.device, default="cuda")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    dtype = torch.float32 if arguments.device.type == "cpu" else torch.bfloat16
    layer = Layer(dtype).to(arguments.device).eval()
    x = torch.randn(2, 512, WIDTH).to(arguments.device)
    with torch.no_grad():
        np.save(arguments.folder / "input.npy", x.cpu().numpy())
        np.save(arguments.folder / "output.npy", layer(x).cpu().numpy())
        torch._inductor.aoti_compile_and_package(
            torch.export.export(layer, (x,)),
            package_path=str(arguments.folder / "layer.pt2"),
            inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0"},
        )


if __name__ == "__main__":
    main()
