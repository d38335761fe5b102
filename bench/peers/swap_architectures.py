"""Swaps the norms, or else the MLPs, of tiny forms of many architectures, with no code for any.

Each model gets a right kernel, which must pass, and one that is 1% off, which must be wrong.
"""

import argparse
import inspect
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import diffusers
import torch
import transformers
from transformers.models.auto import modeling_auto

import torchlap

Run = Callable[[], object]

TINY = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "embedding_size"], 64),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "ffn_dim", "dff"], 64),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "num_layers", "decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "num_key_value_heads"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 8),
    **dict.fromkeys(["decoder_attention_heads", "encoder_attention_heads"], 4),
    **{"head_dim": 16, "vocab_size": 300, "pad_token_id": 0, "num_experts_per_tok": 2},
}
MAX_WEIGHTS = 30_000_000

# The shapes of a tiny model, and of its inputs.
HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2}
LATENTS = {"hidden_states": (1, 4, 8, 8), "encoder_hidden_states": (1, 6, 32)}
DIFFUSERS: dict[str, tuple[dict[str, Any], dict[str, tuple[int, ...]]]] = {
    "FluxTransformer2DModel": (
        HEADS
        | {"num_single_layers": 1, "joint_attention_dim": 32, "pooled_projection_dim": 32}
        | {"axes_dims_rope": (4, 6, 6)},
        LATENTS
        | {"hidden_states": (1, 16, 64), "pooled_projections": (1, 32)}
        | {"img_ids": (16, 3), "txt_ids": (6, 3)},
    ),
    "SD3Transformer2DModel": (
        HEADS
        | {"in_channels": 4, "joint_attention_dim": 32, "caption_projection_dim": 32}
        | {"pooled_projection_dim": 32},
        LATENTS | {"pooled_projections": (1, 32)},
    ),
    "PixArtTransformer2DModel": (
        HEADS | {"cross_attention_dim": 32, "sample_size": 8},
        LATENTS,
    ),
    "WanTransformer3DModel": (
        HEADS | {"in_channels": 4, "text_dim": 32, "ffn_dim": 64},
        LATENTS | {"hidden_states": (1, 4, 2, 8, 8)},
    ),
    "SanaTransformer2DModel": (
        HEADS
        | {"in_channels": 4, "caption_channels": 32, "cross_attention_dim": 32}
        | {"num_cross_attention_heads": 2, "cross_attention_head_dim": 16},
        LATENTS,
    ),
    "UNet2DConditionModel": (
        {"block_out_channels": (32, 32, 32, 32), "cross_attention_dim": 32, "layers_per_block": 1},
        {"sample": (1, 4, 16, 16), "encoder_hidden_states": (1, 6, 32)},
    ),
}


def language_model(kind: str) -> Run:
    known = transformers.AutoConfig.for_model(kind).to_dict()
    config = transformers.AutoConfig.for_model(kind, **{k: TINY[k] for k in TINY if k in known})
    make: Any = transformers.AutoModelForCausalLM.from_config
    with torch.device("meta"):
        if make(config).num_parameters() > MAX_WEIGHTS:
            raise ValueError("the common settings do not make it tiny")
    model, ids = make(config).float().eval(), torch.randint(3, 200, (2, 7))
    return lambda: model.generate(ids, max_new_tokens=3, do_sample=False)


def denoiser(kind: str) -> Run:
    settings, shapes = DIFFUSERS[kind]
    model = getattr(diffusers, kind)(**settings).eval()
    inputs = {name: torch.randn(shape) for name, shape in shapes.items()}
    return lambda: model(**inputs, timestep=torch.ones(1)).sample


def kernel_for(kind: Any, factor: float) -> Callable[..., Any]:
    """The original, with other roundings."""
    original = kind.forward

    def kernel(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        if isinstance(result, tuple):
            return (result[0] * 3 * (factor / 3), *result[1:])
        return result * 3 * (factor / 3)

    kernel.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    return kernel


def outcomes(run: Run) -> Iterator[str]:
    called: Counter[type] = Counter()
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, _: called.update([type(module)])
    ):
        run()
    for pattern in ("Norm$", "MLP$|FeedForward$"):
        kinds = [kind for kind, _ in called.most_common() if re.search(pattern, kind.__name__)]
        for kind in kinds[:1]:
            swaps = [torchlap.swap(kind, kernel_for(kind, f), str(f)) for f in (1, 1.01)]
            study = torchlap.Study("tiny", rounds=1, console=False, budget=0.1)
            cells = study.pipeline(lambda _: run()).backends(["default", *swaps]).run().cells
            found = [cell.status for cell in cells]
            is_right = found == ["ok", "ok", "wrong"] and cells[1].metrics["swapped_calls"] > 0
            yield "" if is_right else f"{kind.__name__}: {found} {cells[1].reason[:300]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=2, help="of transformers' causal models")
    parser.add_argument("--first", type=int, default=0)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_grad_enabled(False)
    kinds = list(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)[flags.first :: flags.every]
    for make, names in ((language_model, kinds), (denoiser, list(DIFFUSERS))):
        counts: Counter[str] = Counter()
        for name in names:
            torch.manual_seed(0)
            try:
                run = make(name)
                run()
            except Exception:
                counts["do not run in a tiny form, with or without torchlap"] += 1
                continue
            found = list(outcomes(run))
            counts["failed" if any(found) else "passed" if found else "have no such module"] += 1
            if any(found):
                print(name, *filter(None, found), sep="\n  ", flush=True)
        print(f"{make.__name__}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
