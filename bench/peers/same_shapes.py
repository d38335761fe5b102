"""Times transformers or diffusers at the shapes of a stored `llm` or `diffusion` run.

The peer has seeded weights, and the run's device and dtype. It is set beside the backend `native`.
The two do not take turns, so a machine whose speed changes will show in the ratio.
"""

import argparse
import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from llm_common import print_table, transformers_rate

Cell = dict[str, Any]
DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
NOT_INSTALLED = 77
TURNS = 3


def metric(cell: Cell, name: str) -> float:
    return float(cell["metrics"][name]["value"])


def decode_steps(cells: dict[str, Cell], config: Path) -> dict[str, tuple[float, float]]:
    """Seconds a decode step, ours and theirs, by workload."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained(config)
    ).eval()
    steps = {}
    for name, cell in cells.items():
        batch = cell["params"].get("batch", 1)
        longest = int(metric(cell if batch == 1 else cells["single"], "prompt_tokens"))
        tokens = int(metric(cell, "tokens")) // batch
        rates = [transformers_rate(model, batch, longest, tokens) for _ in range(1 + TURNS)]
        steps[name] = metric(cell, "time_per_token"), batch / median(rates[1:])
    return steps


def denoising_steps(cell: Cell, model: str) -> dict[str, tuple[float, float]]:
    """Seconds a denoising step of one image, ours and theirs."""
    import diffusion
    import torch

    full = diffusion.Sizes(text_width=3584, layers=60, heads=24, rotary_axes=(16, 56, 56))
    sizes = {"small": diffusion.Sizes(), "full": full}[model]
    transformer = diffusion.make_transformer(sizes)
    rows, columns = (cell["params"][side] // 16 for side in ("height", "width"))
    latents = torch.randn(1, rows * columns, 64)
    text = torch.randn(1, int(metric(cell, "text_tokens")), sizes.text_width)
    timestep = torch.ones(1)
    times = []
    for _ in range(1 + TURNS):
        start = time.perf_counter()
        for _ in range(cell["params"]["steps"]):
            velocity = transformer(
                hidden_states=latents,
                encoder_hidden_states=text,
                timestep=timestep,
                img_shapes=[[(1, rows, columns)]],
            ).sample
        velocity.cpu()
        times.append((time.perf_counter() - start) / cell["params"]["steps"])
    return {cell["workload"]: (diffusion.torchlap_times(cell)[1], median(times[1:]))}


def timed_steps(run: Path, config: Path | None) -> dict[str, tuple[float, float]]:
    import torch

    results = json.loads((run / "results.json").read_text())
    environment = results["environment"]
    cells = {c["workload"]: c for c in results["cells"] if c["backend"] == "native"}
    if config and "stand-in" in environment["device_name"]:
        raise SystemExit("generate never ends on the CUDA stand-in, which computes nothing")
    for name, cell in cells.items():
        if cell["status"] != "ok":
            raise SystemExit(f"{run} has no time for native on {name}: it is {cell['status']}")
    torch.set_num_threads(environment["threads"])
    torch.set_default_dtype(getattr(torch, DTYPES[environment["dtype"]]))
    with torch.device(environment["device"]), torch.inference_mode():
        if config:
            return decode_steps(cells, config)
        return denoising_steps(cells["single"], environment["model"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the run's folder")
    parser.add_argument("--config", type=Path, help="for `llm`: the folder of its config.json")
    arguments = parser.parse_args()
    peer = "transformers" if arguments.config else "diffusers"
    for package in (peer, "transformers"):
        if find_spec(package) is None:
            print(f"{package} is not installed")
            return NOT_INSTALLED
    steps = timed_steps(arguments.run, arguments.config)
    print_table(
        ["One step", "torchlap (ms)", f"{peer} (ms)", "Ratio"],
        [
            [name, f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f}", f"{theirs / ours:.2f}"]
            for name, (ours, theirs) in steps.items()
        ],
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
