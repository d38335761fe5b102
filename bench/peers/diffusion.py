"""Times torchlap's small Qwen-Image beside diffusers, and prints a Markdown table.

Both run the same architecture, sizes, token counts and threads in fp32, each with libtorch's own
choice of attention kernel. They take turns, so that a change in the machine's speed reaches both.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

SHORT_PROMPT = "a red fox in the snow"
LONG_PROMPT = (
    "a harbour town at dawn seen from a hill, with fishing boats in red and blue along a stone "
    "pier, gulls above the masts, mist lifting from the water, a white lighthouse on the far "
    "rocks, narrow houses with tiled roofs and open shutters, a baker setting out loaves under a "
    "striped awning, wet cobbles that mirror the lamps, and low sun breaking through tall clouds, "
    "painted in oils with thick strokes, warm light and long cool shadows"
)
WORKLOADS = {"single": [SHORT_PROMPT], "batch": [SHORT_PROMPT, LONG_PROMPT]}


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of `torchlap diffusion --model small`."""

    vocabulary: int = 1024
    text_width: int = 64
    text_layers: int = 2
    layers: int = 3
    heads: int = 4
    rotary_axes: tuple[int, int, int] = (4, 6, 6)
    vae_width: int = 8
    vae_multipliers: tuple[int, ...] = (1, 2, 4, 4)
    vae_blocks: int = 0


def make_tokenizer(vocabulary: int) -> Any:
    """Qwen2's tokenizer, with one token for each word of the prompts and of the chat template."""
    template = (
        "system\nDescribe the image by detailing the color, shape, size, texture, quantity, text, "
        "spatial relationships of the objects and background:"
    )
    return transformers.Qwen2Tokenizer().train_new_from_iterator(
        [[template, "user\n", "assistant\n", SHORT_PROMPT, LONG_PROMPT]],
        vocabulary,
        new_special_tokens=["<|im_start|>", "<|im_end|>"],
        show_progress=False,
    )


def make_text_encoder(sizes: Sizes) -> Any:
    pairs = sizes.text_width // 8
    config = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": sizes.vocabulary,
            "hidden_size": sizes.text_width,
            "intermediate_size": 4 * sizes.text_width,
            "num_hidden_layers": sizes.text_layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-6,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e6,
                "mrope_section": [pairs // 2, pairs // 4, pairs // 4],
            },
        },
        vision_config={
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": sizes.text_width,
        },
    )
    return transformers.Qwen2_5_VLForConditionalGeneration(config).eval()


def make_transformer(sizes: Sizes) -> Any:
    return diffusers.QwenImageTransformer2DModel(
        num_layers=sizes.layers,
        num_attention_heads=sizes.heads,
        attention_head_dim=sum(sizes.rotary_axes),
        axes_dims_rope=sizes.rotary_axes,
        joint_attention_dim=sizes.text_width,
    ).eval()


def make_pipeline(sizes: Sizes) -> Any:
    """A QwenImagePipeline with seeded weights, and the published model's scheduler."""
    torch.manual_seed(0)
    pipeline = diffusers.QwenImagePipeline(
        tokenizer=make_tokenizer(sizes.vocabulary),
        text_encoder=make_text_encoder(sizes),
        transformer=make_transformer(sizes),
        vae=diffusers.AutoencoderKLQwenImage(
            base_dim=sizes.vae_width,
            dim_mult=list(sizes.vae_multipliers),
            num_res_blocks=sizes.vae_blocks,
        ).eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
        ),
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def used_weight_bytes(pipeline: Any) -> int:
    """The bytes of the weights that a text-to-image run needs, in fp32."""
    parts = [
        pipeline.text_encoder.model.language_model,
        pipeline.transformer,
        pipeline.vae.post_quant_conv,
        pipeline.vae.decoder,
    ]
    return sum(
        4 * int(weight.numel())
        for part in parts
        for name, weight in part.named_parameters()
        if "time_conv" not in name
    )


def run_torchlap(build: Path, threads: int, calls: int) -> list[dict[str, Any]]:
    """The cells of one run of the small model."""
    with tempfile.TemporaryDirectory() as out:
        command = [str(build / "bin/torchlap"), "diffusion", "--device", "cpu", "--out", out]
        command += ["--backends", "native", "--threads", str(threads), "--rounds", str(calls)]
        # At the model's default size, Python's overhead would be most of diffusers' time.
        command += ["--size", "256", "--steps", "6", "--prompts", SHORT_PROMPT, LONG_PROMPT]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise SystemExit(done.stdout + done.stderr)
        cells: list[dict[str, Any]] = json.loads(Path(out, "results.json").read_text())["cells"]
        return cells


def require_same_work(pipeline: Any, cell: dict[str, Any]) -> None:
    embeddings, mask = pipeline.encode_prompt(WORKLOADS[cell["workload"]])
    theirs = {
        "weight_bytes": used_weight_bytes(pipeline),
        "text_tokens": embeddings.shape[:2].numel() if mask is None else int(mask.sum()),
    }
    ours = {name: cell["metrics"][name]["value"] for name in theirs}
    if ours != theirs:
        raise SystemExit(f"the models differ: torchlap has {ours} and diffusers {theirs}")


def torchlap_times(cell: dict[str, Any]) -> tuple[float, float]:
    """Seconds a call, and seconds a step with its share of the work that precedes the steps."""
    denoise = next(stage["seconds"] for stage in cell["stages"] if stage["name"] == "denoise")
    return statistics.median(cell["samples_s"]), denoise / cell["params"]["steps"]


def diffusers_times(pipeline: Any, cell: dict[str, Any], calls: int) -> tuple[float, float]:
    """Seconds a call and a step on the cell's workload, after one call to warm up."""
    step_ends: list[float] = []

    def note_step(*_: object) -> dict[str, Any]:
        step_ends.append(time.perf_counter())
        return {}

    totals, steps = [], []
    for _ in range(calls + 1):
        step_ends.clear()
        start = time.perf_counter()
        pipeline(
            WORKLOADS[cell["workload"]],
            width=cell["params"]["width"],
            height=cell["params"]["height"],
            num_inference_steps=cell["params"]["steps"],
            true_cfg_scale=1.0,
            output_type="pt",
            callback_on_step_end=note_step,
        )
        totals.append(time.perf_counter() - start)
        steps.append((step_ends[-1] - step_ends[0]) / (len(step_ends) - 1))
    return statistics.median(totals[1:]), statistics.median(steps[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/cpu"), help="the build folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--turns", type=int, default=4, help="turns that each side takes")
    parser.add_argument("--calls", type=int, default=5, help="timed calls in a turn")
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    diffusers.logging.set_verbosity_error()
    pipeline = make_pipeline(Sizes())
    turns: dict[str, list[tuple[float, float]]] = {}
    with torch.inference_mode():
        for _ in range(arguments.turns):
            for cell in run_torchlap(arguments.build, arguments.threads, arguments.calls):
                require_same_work(pipeline, cell)
                own, peer = torchlap_times(cell), diffusers_times(pipeline, cell, arguments.calls)
                for i, part in enumerate(("whole", "one step")):
                    turns.setdefault(f"{cell['workload']}, {part}", []).append((own[i], peer[i]))

    print(
        f"| Small Qwen-Image, {arguments.threads} threads | torchlap "
        f"| diffusers {diffusers.__version__} | Speedup (range of turns) |"
    )
    print("|---|---:|---:|---:|")
    for name, pairs in turns.items():
        ours, theirs = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratios = [peer_time / own_time for own_time, peer_time in pairs]
        speedup = statistics.median(ratios)
        print(
            f"| {name} | {1e3 * ours:.1f} ms | {1e3 * theirs:.1f} ms "
            f"| {speedup:.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


if __name__ == "__main__":
    main()
