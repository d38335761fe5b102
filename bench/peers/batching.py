"""`torchlap batching` beside transformers' continuous batching and our own padded batches.

All serve the same requests, which arrive at once, greedily in fp32 on the CPU, and take turns.
`generate_batch` gives every request one output length, so this drives the manager that it wraps,
which takes a length for each. Starting the manager and making its cache are not timed.
"""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

from llm_common import GPT2, load_model, parser_for, print_table, torchlap
from transformers import AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

WORDS = "the river rose over old stone bridge and people walked far with bread every morning"


def make_requests(count: int, longest_prompt: int, longest_output: int) -> list[dict[str, Any]]:
    """Lengths run from an eighth of the longest up to it, evenly on a log scale."""
    draw = random.Random(0)

    def length(longest: int) -> int:
        return max(1, round(longest / 8 ** draw.random()))

    return [
        {
            "prompt": " ".join(draw.choices(WORDS.split(), k=length(longest_prompt))),
            "output_tokens": length(longest_output),
        }
        for _ in range(count)
    ]


def transformers_seconds(model: Any, requests: list[tuple[list[int], int]]) -> float:
    blocks = sum((len(prompt) + output) // 32 + 1 for prompt, output in requests)
    with model.continuous_batching_context_manager(
        generation_config=GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0),
        continuous_batching_config=ContinuousBatchingConfig(
            page_size=32, num_blocks=2 * blocks + 16, max_batch_tokens=512
        ),
    ) as manager:
        start = time.perf_counter()
        for prompt, output in requests:
            manager.add_request(prompt, max_new_tokens=output)
        results = [manager.get_result(timeout=600) for _ in requests]
        seconds = time.perf_counter() - start
    generated = sum(len(result.generated_tokens) for result in results if result)
    if generated != sum(output for _, output in requests):
        raise SystemExit(f"transformers generated {generated} tokens, which is not what was asked")
    return seconds


def main() -> None:
    parser = parser_for(__doc__, rounds=2)
    parser.add_argument("--checkpoint", default=GPT2)
    parser.add_argument("--requests", type=int, default=50)
    parser.add_argument("--prompt-length", type=int, default=64)
    parser.add_argument("--new-tokens", type=int, default=32)
    options = parser.parse_args()

    requests = make_requests(options.requests, options.prompt_length, options.new_tokens)
    tokenizer = AutoTokenizer.from_pretrained(options.checkpoint)
    encoded = [(tokenizer.encode(each["prompt"]), each["output_tokens"]) for each in requests]
    counts = (sum(len(prompt) for prompt, _ in encoded), sum(output for _, output in encoded))
    model = load_model(options.checkpoint, options.threads)
    transformers_seconds(model, encoded[:2])

    turns = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "requests.json")
        file.write_text(json.dumps(requests))
        for _ in range(options.rounds):
            cells = torchlap(
                options,
                "batching",
                "--checkpoint",
                options.checkpoint,
                "--prompt-file",
                file,
                "--samples",
                options.requests,
                "--backends",
                "paged,padded",
            )
            if any((cell["prompt_tokens"], cell["tokens"]) != counts for cell in cells):
                raise SystemExit("torchlap's token counts differ from transformers'")
            turns.append(
                [cell["median_time"] for cell in cells] + [transformers_seconds(model, encoded)]
            )

    rows = []
    for index, name in enumerate(
        ["torchlap, continuous", "torchlap, padded batches of 16", "transformers, continuous"]
    ):
        seconds = median(turn[index] for turn in turns)
        ratio = median(turn[index] / turn[0] for turn in turns)
        rows.append([name, f"{seconds:.2f}", f"{counts[1] / seconds:.1f}", f"{ratio:.2f}"])
    print_table(["Engine", "Duration (s)", "Throughput (tok/s)", "Time over ours"], rows)
    print(
        f"\n{options.checkpoint}, {options.requests} requests, {counts[0]} prompt tokens, ", end=""
    )
    print(f"{counts[1]} generated, {options.threads} threads, {options.rounds} turns.")


if __name__ == "__main__":
    main()
