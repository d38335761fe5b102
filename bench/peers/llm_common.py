"""What the language model benchmarks share."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

GPT2 = "openai-community/gpt2"


def parser_for(description: str | None, rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, default=Path("build/cpu"), help="the build folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=rounds, help="turns that each side takes")
    return parser


def load_model(checkpoint: str, threads: int, **settings: Any) -> Any:
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(
        checkpoint, dtype=torch.float32, **settings
    ).eval()


class Clock:
    """A streamer. `generate` hands it the prompt and then each step's tokens."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def transformers_rate(model: Any, batch: int, longest: int, new_tokens: int) -> float:
    import torch

    padding = torch.tensor([longest * row // batch for row in range(batch)])
    clock = Clock()
    with torch.inference_mode():
        output = model.generate(
            torch.randint(100, (batch, longest)).to(model.device),
            attention_mask=(torch.arange(longest) >= padding[:, None]).long().to(model.device),
            max_new_tokens=new_tokens,
            do_sample=False,
            eos_token_id=None,
            pad_token_id=0,
            streamer=clock,
        )
    if output.shape[1] != longest + new_tokens:
        raise SystemExit("transformers stopped early")
    return batch * (new_tokens - 1) / (clock.times[-1] - clock.times[1])


def torchlap(options: argparse.Namespace, *arguments: object) -> list[dict[str, float]]:
    """Runs one round on the CPU in fp32, and gives each cell's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        command = [options.build / "bin/torchlap", *arguments, "--device", "cpu", "--dtype", "fp32"]
        command += ["--threads", options.threads, "--rounds", 1, "--no-verify", "--out", folder]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stdout + done.stderr)
        cells = json.loads(Path(folder, "results.json").read_text())["cells"]
    return [{name: metric["value"] for name, metric in cell["metrics"].items()} for cell in cells]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(row) + " |")
