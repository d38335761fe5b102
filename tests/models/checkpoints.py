"""Tiny checkpoints written by transformers, and the real ones of the Hugging Face cache."""

import json
import os
from pathlib import Path

import pytest

GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

CORPUS = [
    "The ferry doesn't run when the river's high, so they'll walk to the old bridge.",
    "In 1987 it rose 12.75 metres; in 2003, only 9.",
    "Café naïve über 東京の川 привет мир 🙂\n\n\tindented   text  ",
] * 3
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SIZES = {
    "vocab_size": 400,
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
# The model type, its tokenizer's style and its config.
TINY = {
    "gpt2": (
        "gpt2",
        "gpt2",
        {"vocab_size": 400, "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 128},
    ),
    "llama3": ("llama", "llama3", SIZES | {"rope_parameters": LLAMA3_ROPE}),
    "smollm2": (
        "llama",
        "smollm2",
        SIZES | {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True},
    ),
    "qwen2": ("qwen2", "qwen2", SIZES | {"sliding_window": 4}),
    "qwen2_window": (
        "qwen2",
        "qwen2",
        SIZES | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", "qwen2", SIZES | {"head_dim": 24, "tie_word_embeddings": True}),
}


def train_tokenizer(style):
    from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
    from tokenizers import pre_tokenizers as pre

    def split(digits):
        words = pre.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
        return pre.Sequence([words, pre.ByteLevel(add_prefix_space=False, use_regex=False)])

    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "llama3"))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = {
        "gpt2": pre.ByteLevel(add_prefix_space=False),
        "spaced": pre.ByteLevel(add_prefix_space=True),
        "smollm2": pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
        "llama3": split(r"\p{N}{1,3}"),
        "qwen2": split(r"\p{N}"),
    }[style]
    if style == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=380, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|start|>", "<|start|>er"])
    if style == "llama3":
        start = [("<|start|>", tokenizer.token_to_id("<|start|>"))]
        template = processors.TemplateProcessing(single="<|start|> $A", special_tokens=start)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def write_tiny(name, folder):
    """Every weight is random, so that a bias or a norm that is left out changes the logits."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    model_type, style, settings = TINY[name]
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, bos_token_id=None, eos_token_id=None, **settings)
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.save_pretrained(folder, max_shard_size="100KB" if name == "llama3" else "1GB")
    train_tokenizer(style).save(str(folder / "tokenizer.json"))
    return folder


def real(name):
    """The folder of a hub checkpoint, downloaded if the cache lacks it."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in ["config.json", "tokenizer.json", "model.safetensors"]:
        path = try_to_load_from_cache(name, file)
        if not isinstance(path, str):
            try:
                path = hf_hub_download(name, file)
            except Exception as error:
                give_up = pytest.fail if os.environ.get("CI") else pytest.skip
                give_up(f"{name} cannot be downloaded: {error}")
    return Path(path).parent


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
