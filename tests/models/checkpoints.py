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
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LONGROPE_FACTORS = {
    "short_factor": [1.0, 1.1, 1.2, 1.4, 1.7, 2.0],
    "long_factor": [1.5, 2.0, 3.0, 5.0, 8.0, 11.0],
}
FALLBACK_STYLES = ["llama2", "llama2_first_release", "mistral", "phi3", "metaspace"]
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
    "qwen2_yarn": ("qwen2", "qwen2", SIZES | {"rope_parameters": YARN | {"rope_theta": 500.0}}),
    "llama2": ("llama", "llama2", SIZES | {"num_key_value_heads": 4}),
    "mistral": ("mistral", "mistral", SIZES | {"sliding_window": 5, "head_dim": 24}),
    "phi3": ("phi3", "phi3", SIZES | {"sliding_window": 6, "pad_token_id": None}),
    "phi3_long": (
        "phi3",
        "phi3",
        SIZES
        | {
            "pad_token_id": None,
            "original_max_position_embeddings": 12,
            "partial_rotary_factor": 0.75,
            "rope_parameters": {"rope_type": "longrope"} | LONGROPE_FACTORS,
        },
    ),
}


def fallback_model():
    """Like a converted SentencePiece model, it has a merge for every way to cut a token in two."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=125, show_progress=False)
    trained.train_from_iterator([text.replace("\n", " ") for text in CORPUS], trainer)
    pieces = [*sorted(trained.get_vocab(), key=trained.token_to_id), "▁▁", "▁▁▁", "▁▁▁▁"]
    merges = [
        (piece[:cut], piece[cut:])
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return models.BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)


def fallback_tokenizer(style):
    from tokenizers import AddedToken, Tokenizer, decoders, normalizers, pre_tokenizers, processors

    tokenizer = Tokenizer(fallback_model())
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    if style == "mistral":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    elif style == "metaspace":
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always", split=True)
        tokenizer.decoder = decoders.Sequence([decoders.Metaspace(), decoders.ByteFallback()])
    else:
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    flags = {"normalized": style == "llama2_first_release", "rstrip": style == "phi3"}
    names = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|start|>"]
    tokenizer.add_special_tokens([AddedToken(name, **flags) for name in names])
    tokenizer.add_tokens([AddedToken("[REF]", normalized=True)])
    single = "$A" if style == "phi3" else "<s> $A"
    tokenizer.post_processor = processors.TemplateProcessing(single, special_tokens=[("<s>", 1)])
    return tokenizer


def train_tokenizer(style):
    return fallback_tokenizer(style) if style in FALLBACK_STYLES else byte_level_tokenizer(style)


def byte_level_tokenizer(style):
    from tokenizers import (
        AddedToken,
        Regex,
        Tokenizer,
        decoders,
        models,
        normalizers,
        processors,
        trainers,
    )
    from tokenizers import pre_tokenizers as pre

    def split(digits, behavior="isolated"):
        words = pre.Split(Regex(WORDS.replace("DIGITS", digits)), behavior, behavior == "removed")
        return pre.Sequence([words, pre.ByteLevel(add_prefix_space=False, use_regex=False)])

    tokenizer = Tokenizer(models.BPE(ignore_merges=style == "llama3"))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.pre_tokenizer = {
        "gpt2": pre.ByteLevel(add_prefix_space=False),
        "spaced": pre.ByteLevel(add_prefix_space=True),
        "smollm2": pre.Sequence([pre.Digits(True), pre.ByteLevel(add_prefix_space=False)]),
        "llama3": split(r"\p{N}{1,3}"),
        "qwen2": split(r"\p{N}"),
        # Other numerals match nothing, and so show that the gaps are dropped.
        "phi4": split("[0-9]{1,3}", "removed"),
    }[style]
    if style == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=380, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|start|>", "<|start|>er"])
    if style == "phi4":
        tokenizer.add_special_tokens([AddedToken("</s>", lstrip=True, rstrip=True)])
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
