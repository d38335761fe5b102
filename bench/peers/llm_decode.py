"""Decode speed of `torchlap llm` beside transformers' `generate`, in fp32 on the CPU.

Both sides decode greedily from left-padded prompts of the same lengths, and take turns. The time of
the first token is left out on both. The ceiling is the speed at which reading every weight once a
step would take all the time. llama.cpp, for scale, has prompts all of the longest length.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median

import llama_cpp
import torch
from llm_common import GPT2, load_model, parser_for, print_table, torchlap, transformers_rate


def read_bandwidth() -> float:
    """Bytes a second, at best, in a sum or a matrix-vector product larger than any cache."""
    data = torch.ones(1 << 13, 1 << 14)
    times = []
    for read in [data.sum, lambda: data @ data[0]] * 5:
        start = time.perf_counter()
        read()
        times.append(time.perf_counter() - start)
    return float(data.nbytes / min(times))


def compare(
    checkpoint: str, options: argparse.Namespace, bandwidth: float, gguf: Path
) -> list[list[str]]:
    model = load_model(checkpoint, options.threads)
    batches = [1, options.batch]
    for batch in batches:
        transformers_rate(model, batch, options.prompt_length, 2)
    llama_cpp.write_gguf(model, gguf)
    ours, theirs, scale = [], [], []
    for _ in range(options.rounds):
        cells = torchlap(
            options,
            "llm",
            "--checkpoint",
            checkpoint,
            "--backends",
            "native",
            "--batch-size",
            options.batch,
            "--prompt-length",
            options.prompt_length,
            "--max-new-tokens",
            options.new_tokens,
        )
        ours.append([cell["decode_tokens_per_second"] for cell in cells])
        theirs.append(
            [
                transformers_rate(model, batch, options.prompt_length, options.new_tokens)
                for batch in batches
            ]
        )
        scale.append(
            llama_cpp.decode_rates(
                options.llama_cpp,
                gguf,
                batches,
                options.prompt_length,
                options.new_tokens,
                options.threads,
            )
        )
    rows = []
    for index, batch in enumerate(batches):
        ratios = [a[index] / b[index] for a, b in zip(ours, theirs, strict=True)]
        rates = [median(turn[index] for turn in side) for side in (ours, theirs, scale)]
        rates.append(batch * bandwidth / cells[index]["weight_bytes"])
        spread = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        rows.append([checkpoint, str(batch), *(f"{rate:.1f}" for rate in rates), spread])
    return rows


def main() -> None:
    parser = parser_for(__doc__, rounds=5)
    parser.add_argument(
        "--checkpoints", nargs="+", default=[GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"]
    )
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--prompt-length", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=24)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of its programs")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    bandwidth = read_bandwidth()
    with tempfile.TemporaryDirectory() as folder:
        gguf = Path(folder, "model.gguf")
        rows = [
            row for name in options.checkpoints for row in compare(name, options, bandwidth, gguf)
        ]
    print_table(
        [
            "Model",
            "Batch",
            "torchlap (tok/s)",
            "transformers (tok/s)",
            "llama.cpp (tok/s)",
            "Ceiling (tok/s)",
            "Ratio (range)",
        ],
        rows,
    )
    print(
        f"\n{options.threads} threads, {options.rounds} turns, reads at {bandwidth / 1e9:.1f} GB/s."
    )


if __name__ == "__main__":
    main()
