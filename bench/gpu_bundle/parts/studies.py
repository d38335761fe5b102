"""Studies of transformers' GPT-2 and Llama through the Python package."""

from typing import Any

import seeded_gpt2
import torch

import torchlap


def generation(study: torchlap.Study, options: torchlap.Options) -> torchlap.Study:
    model = seeded_gpt2.gpt2(options.device, options.dtype)
    batches = {"single": [12], "left_padded": [5, 12]}
    inputs = {name: seeded_gpt2.prompts(options.device, batches[name]) for name in batches}
    tokens = options.flags["tokens"]
    study.pipeline(lambda workload: seeded_gpt2.generate(model, inputs[workload.name], tokens))
    for name in batches:
        study.workload(name)
    return study


def quality(options: torchlap.Options) -> torchlap.Study:
    """Honest changes of an fp32 model, and one fault, which the table must show as lossy."""
    model = seeded_gpt2.gpt2(options.device, torch.float32, layers=2)
    inputs = seeded_gpt2.prompts(options.device, [5, 12])
    changes = {
        "bf16": lambda copy: copy.bfloat16(),
        "own_eager": lambda copy: copy.set_attn_implementation("eager"),
        "one_layer_off": lambda copy: copy.transformer.h[1].mlp.c_proj.weight.mul_(1.001),
    }
    variants = [torchlap.variant(model, change, name) for name, change in changes.items()]
    study = torchlap.Study("quality", options, quality="measure")
    study.pipeline(lambda _: seeded_gpt2.generate(model, inputs, options.flags["tokens"]))
    return study.backends(["default", "autocast=fp16", *variants])


def llama(study: torchlap.Study, options: torchlap.Options) -> list[str | torchlap.Backend]:
    """Gives swaps for a Llama of SmolLM2's width."""
    import transformers
    from transformers.models.llama.modeling_llama import LlamaRMSNorm
    from triton_norm import triton_norm

    torch.manual_seed(0)
    sizes = {"vocab_size": 50257, "hidden_size": 576, "intermediate_size": 1536}
    counts = {"num_hidden_layers": 8, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.AutoConfig.for_model("llama", pad_token_id=0, **sizes, **counts)
    make: Any = transformers.AutoModelForCausalLM.from_config
    model = make(config).to(options.device, options.dtype).eval().requires_grad_(False)
    inputs = seeded_gpt2.prompts(options.device, [12])
    study.pipeline(lambda _: seeded_gpt2.generate(model, inputs, options.flags["tokens"]))
    norm = torchlap.swap(LlamaRMSNorm, triton_norm)
    return ["default", norm, torchlap.swap("aten::silu", lambda x: x * x.sigmoid(), "two_steps")]


def make_study(options: torchlap.Options) -> torchlap.Study:
    part = options.flags["part"]
    if part == "quality":
        return quality(options)
    study = torchlap.Study(part, options, explain=part == "explain")
    if part in ("swaps", "explain"):
        return study.backends(llama(study, options))
    if part == "generate":
        return generation(study, options).backends(["native", "math", "flash_varlen", "efficient"])
    if part == "triton":
        from triton_attention import triton_attention

        return generation(study, options).backends(["native", torchlap.kernel(triton_attention)])
    if part != "compiled":
        raise torchlap.InputError(f"there is no part '{part}'")
    model = seeded_gpt2.gpt2(options.device, options.dtype, layers=2).transformer
    ids = seeded_gpt2.prompts(options.device, [128] * 4)["input_ids"]
    study.pipeline(lambda _: model(ids, use_cache=False).last_hidden_state)
    with_graphs = torchlap.compiled(model, "with_graphs", mode="reduce-overhead")
    return study.backends(["default", torchlap.compiled(model), with_graphs])


if __name__ == "__main__":
    part = torchlap.Flag(
        "part", "generate", "generate, triton, compiled, quality, swaps or explain"
    )
    torchlap.main(make_study, [part, torchlap.Flag("--tokens", seeded_gpt2.NEW_TOKENS)])
