"""The suite makes the very calls that transformers' and diffusers' models make.

Each model has a published one's head size and group, with one layer and few heads.
"""

from unittest import mock

import diffusers
import pytest
import torch
import torch.nn.functional as F
import transformers

import torchlap

# The model type, the head size, the group, and what else sets a model's attention apart.
DECODERS = {
    "GPT-2": ("gpt2", 64, 1, {}),
    "OPT": ("opt", 64, 1, {}),
    "SmolLM2": ("llama", 64, 3, {}),
    "Granite": ("granite", 64, 4, {"attention_multiplier": 0.015625}),
    "Phi-2": ("phi", 80, 1, {}),
    "Pythia": ("gpt_neox", 80, 1, {}),
    "Phi-3": ("phi3", 96, 1, {}),
    "Qwen3": ("qwen3", 128, 2, {}),
    "Llama 3": ("llama", 128, 4, {}),
    "Mistral": ("mistral", 128, 4, {"sliding_window": 16}),
    "Qwen2": ("qwen2", 128, 7, {}),
    "StarCoder2": ("starcoder2", 128, 12, {}),
    "GLM-4": ("glm4", 128, 16, {}),
    "DeepSeek-V3": ("deepseek_v3", 64, 1, {"q_lora_rank": 32, "kv_lora_rank": 32}),
    "Gemma": ("gemma", 256, 8, {"num_key_value_heads": 1}),
    "Gemma 3": ("gemma3_text", 256, 2, {"sliding_window": 16}),
}
ENCODERS = {"bert": 64, "modernbert": 64, "vit": 64, "siglip_vision_model": 72}
HEADS = {"num_attention_heads": 2, "num_layers": 1}
DENOISERS = {
    "FluxTransformer2DModel": (
        {"attention_head_dim": 128, "num_single_layers": 1, "joint_attention_dim": 8},
        {"hidden_states": (2, 16, 64), "pooled_projections": (2, 768)}
        | {"img_ids": (16, 3), "txt_ids": (7, 3)},
    ),
    "PixArtTransformer2DModel": (
        {"attention_head_dim": 72, "cross_attention_dim": 8, "sample_size": 8},
        {"hidden_states": (2, 4, 8, 8), "encoder_attention_mask": (2, 7)},
    ),
    "WanTransformer3DModel": (
        {"attention_head_dim": 128, "in_channels": 4, "text_dim": 8, "ffn_dim": 8},
        {"hidden_states": (2, 4, 2, 8, 8)},
    ),
}


def form_of(query, key, value, attn_mask=None, dropout_p=0, is_causal=False, scale=None, **_):
    """All that a kernel can tell of a call without its values."""

    def laid_out(tensor):
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        steps = [(size, step if size > 1 else 0) for size, step in steps]
        # A mask that is expanded is one that is broadcast.
        return tensor.dtype, *(pair if pair[1] or tensor is not attn_mask else 1 for pair in steps)

    tensors = [query, key, value] + ([] if attn_mask is None else [attn_mask])
    return *map(laid_out, tensors), is_causal, round(scale or query.size(-1) ** -0.5, 6)


def forms_in(run):
    forms, original = {}, F.scaled_dot_product_attention

    def recorded(*args, **kwargs):
        forms[form_of(*args, **kwargs)] = True
        return original(*args, **kwargs)

    with mock.patch.object(F, "scaled_dot_product_attention", recorded), torch.no_grad():
        run()
    return list(forms)


def tiny(kind, dim, group, settings):
    kv_heads = settings.get("num_key_value_heads", 2)
    heads = kv_heads * group
    sizes = {"hidden_size": heads * dim, "head_dim": dim, "num_attention_heads": heads}
    sizes |= {"num_key_value_heads": kv_heads, "num_hidden_layers": 1, "vocab_size": 64}
    sizes |= {"intermediate_size": 8, "pad_token_id": 0, "word_embed_proj_dim": heads * dim}
    sizes["max_position_embeddings"] = 2048
    known = transformers.AutoConfig.for_model(kind)
    sizes = {name: size for name, size in sizes.items() if hasattr(known, name)}
    return transformers.AutoConfig.for_model(kind, **sizes | settings)


def calls_of(kind):
    ids = torch.randint(3, 60, (2, 33))
    padded = torch.ones_like(ids)
    padded[0, :3] = 0
    if kind in DECODERS:
        model = transformers.AutoModelForCausalLM.from_config(tiny(*DECODERS[kind])).eval()
        two = {"min_new_tokens": 2, "max_new_tokens": 2}
        masks = [torch.ones_like(ids), padded]
        calls = forms_in(lambda: [model.generate(ids, attention_mask=m, **two) for m in masks])
        long = torch.randint(3, 60, (2, 1029))
        return calls + forms_in(lambda: model.generate(long, **two))[1:]
    if kind in ENCODERS:
        sees_images = "vi" in kind
        settings = {"image_size": 64, "patch_size": 16} if sees_images else {"local_attention": 8}
        config = tiny(kind, ENCODERS[kind], 1, settings | {"num_hidden_layers": 2})
        model = transformers.AutoModel.from_config(config).eval()
        inputs = [torch.rand(2, 3, 64, 64)] if sees_images else [ids, padded.flip(1)]
        return forms_in(lambda: model(*inputs))
    settings, shapes = DENOISERS[kind]
    model = getattr(diffusers, kind)(**HEADS | settings).eval()
    inputs = {name: torch.ones(shape) for name, shape in shapes.items()}
    text = torch.ones(2, 7, 8)
    return forms_in(lambda: model(**inputs, encoder_hidden_states=text, timestep=torch.ones(2)))


@pytest.fixture(scope="module")
def suite():
    forms = set()

    def record(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
        forms.add(form_of(query, key, value, attn_mask, 0, is_causal, scale))
        raise NotImplementedError

    torchlap.conform(record, device="cpu", dtypes=["fp32"], without=["long_sequences"])
    return forms


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODERS, *DENOISERS])
def test_a_models_calls_are_in_the_suite(suite, kind):
    calls = calls_of(kind)
    assert calls
    assert [call for call in calls if call not in suite] == []
