"""llama.cpp's decode speed on a transformers model, in fp32.

The GGUF file has the model's shapes and weights, but no vocabulary, and Llama's rotary pairs are
not reordered. So it does the real work on random tokens, and is good for timing only.
"""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf

ARCHITECTURES = {"gpt2": gguf.MODEL_ARCH.GPT2, "llama": gguf.MODEL_ARCH.LLAMA}


def write_gguf(model: Any, file: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(file, config.model_type)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    if config.model_type == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for name, weight in model.named_parameters():
        # GPT-2 keeps its products' weights transposed.
        values = weight.t() if ".c_" in name else weight
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight", ".bias")),
            values.detach().contiguous().numpy(),
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def decode_rates(
    programs: Path, file: Path, batches: Sequence[int], prompt: int, new_tokens: int, threads: int
) -> list[float]:
    """Tokens a second at each batch size."""
    command = [str(programs / "llama-batched-bench"), "-m", str(file), "--output-format", "jsonl"]
    command += ["-npp", str(prompt), "-ntg", str(new_tokens), "-t", str(threads), "-c", "4096"]
    command += ["-npl", ",".join(map(str, batches))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    lines = (done.stdout + done.stderr).splitlines()
    return [json.loads(line)["speed_tg"] for line in lines if line.startswith("{")]
