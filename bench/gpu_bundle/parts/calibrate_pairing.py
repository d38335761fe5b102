"""Holds pairing by calls to many whole runs, for `math` and for a kernel with a known cost.

The status is 1 if, in most trials of some comparison, the two intervals do not meet, or either is
too wide to say anything. Every run's results are kept.
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import seeded_gpt2
import torch

import torchlap

KNOWN_SHARE = 0.03
TRIALS = 3
LAYERS = 12
MAX_WIDTH = 0.2


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    """The least of a few runs. It only sets the size of the known cost."""
    study = torchlap.Study("size", device=device, rounds=3, check=False, console=False)
    return min(study.pipeline(lambda _: work()).run().cells[0].samples_s)


def costly_kernel(name: str, seconds: float, device: torch.device) -> torchlap.Kernel:
    """Host and device both lose `seconds` a call, so the run does too, whichever limits it."""
    on_gpu = device.type == "cuda" and seconds > 0
    cycles = (
        int(1e7 * seconds / seconds_of(lambda: torch.cuda._sleep(10**7), device)) if on_gpu else 0
    )

    def attend(
        q: Any, k: Any, v: Any, attn_mask: Any = None, is_causal: bool = False, scale: Any = None
    ) -> Any:
        end = time.perf_counter() + seconds
        if cycles > 0:
            torch.cuda._sleep(cycles)
        while time.perf_counter() < end:
            pass
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return sdpa(q, k, v, attn_mask, is_causal=is_causal, scale=scale)

    return torchlap.kernel(attend, name)


def bounds(comparison: torchlap.Comparison) -> tuple[float, float]:
    low, high = comparison.interval
    return low or 0, high or math.inf


def shown(comparison: torchlap.Comparison) -> str:
    low, high = bounds(comparison)
    return f"{comparison.speedup:.3f} ({low:.3f} to {high:.3f}, {comparison.verdict})"


def agree(by_runs: torchlap.Comparison, by_calls: torchlap.Comparison) -> bool:
    lows, highs = zip(bounds(by_runs), bounds(by_calls), strict=True)
    narrow = all(high < low * (1 + MAX_WIDTH) for low, high in zip(lows, highs, strict=True))
    return by_calls.pairing == "calls" and narrow and max(lows) <= min(highs)


def calibrate(name: str, work: Callable[[], object], calls: int, flags: argparse.Namespace) -> bool:
    device = flags.device
    run_seconds = seconds_of(work, device)
    cost = KNOWN_SHARE * run_seconds / calls
    kernels = [costly_kernel("free", 0, device), costly_kernel("costly", cost, device)]

    def compare(label: str, **options: Any) -> torchlap.Results:
        study = torchlap.Study(name, device=device, check=False, console=False, **options)
        results = study.pipeline(lambda _: work()).backends([*kernels, "math"]).workload(name).run()
        (flags.out / f"{name}.{label}.json").write_text(results.to_json())
        for cell in results.cells:
            if cell.status != "ok":
                sys.exit(f"{cell.backend} on {name} is {cell.status}: {cell.reason}")
        return results

    # A budget would end at the first verdict. `math` may take as long as the other two together.
    rounds = max(3, int(flags.seconds / (4 * run_seconds)))
    whole = compare("runs", pairing="runs", rounds=rounds)
    trials = [
        compare(f"calls{seed}", pairing="calls", budget=flags.seconds / 6, seed=seed)
        for seed in range(TRIALS)
    ]
    all_agree = True
    for backend, known in (("costly", f"{1 / (1 + KNOWN_SHARE):.3f}"), ("math", "")):
        truth = whole.comparison(name, backend)
        found = [results.comparison(name, backend) for results in trials]
        agreeing = sum(agree(truth, one) for one in found)
        by_calls = "; ".join(shown(one) if one.pairing == "calls" else "by runs" for one in found)
        row = [name, backend, known, shown(truth), str(rounds), by_calls, str(agreeing)]
        print(f"| {' | '.join(row)} |")
        all_agree = all_agree and 2 * agreeing > TRIALS
    return all_agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the results")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument(
        "--seconds", type=float, default=12, help="of whole runs, for each workload"
    )
    parser.add_argument("--tokens", type=int, default=8)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    device, tokens = arguments.device, arguments.tokens
    on_cpu = device.type == "cpu"
    model = seeded_gpt2.gpt2(device, torch.float32 if on_cpu else torch.bfloat16, LAYERS)
    short = seeded_gpt2.prompts(device, [12])
    long = seeded_gpt2.prompts(device, [128] if on_cpu else [1024] * 16)["input_ids"]
    # On a GPU the host limits the first, and the device the second.
    workloads: list[tuple[str, Callable[[], object], int]] = [
        ("decode", lambda: seeded_gpt2.generate(model, short, tokens), LAYERS * tokens),
        ("prefill", lambda: model.transformer(long, use_cache=False).last_hidden_state, LAYERS),
    ]
    print("Speedups over libtorch's choice behind the same Python function.\n")
    print(f"| Workload | Backend | Known | By whole runs | Runs | By calls | Of {TRIALS}, agree |")
    print("|---|---|--:|---|--:|---|--:|")
    passed = [calibrate(*workload, arguments) for workload in workloads]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
