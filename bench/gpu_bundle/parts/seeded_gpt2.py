"""transformers' GPT-2 at its real size, with seeded weights, since the machine has no network."""

from contextlib import suppress
from typing import Any

import torch

NEW_TOKENS = 16


def gpt2(device: torch.device, dtype: torch.dtype, layers: int = 12) -> Any:
    import transformers  # here, so that only a script's worker takes the time

    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=layers, pad_token_id=0)
    return transformers.GPT2LMHeadModel(config).to(device, dtype).eval().requires_grad_(False)


def prompts(device: torch.device, lengths: list[int]) -> dict[str, torch.Tensor]:
    """Seeded tokens, padded on the left."""
    width = max(lengths)
    ids = torch.randint(1, 50000, (len(lengths), width), generator=torch.Generator().manual_seed(0))
    mask = torch.arange(width) >= width - torch.tensor(lengths)[:, None]
    return {"input_ids": (ids * mask).to(device), "attention_mask": mask.long().to(device)}


class _Overrun(Exception):
    """generate asks the device whether it has finished, and the CUDA stand-in always says no."""


def generate(model: Any, inputs: dict[str, torch.Tensor], tokens: int = NEW_TOKENS) -> Any:
    def stop_overrun(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if ids.size(1) >= inputs["input_ids"].size(1) + tokens:
            raise _Overrun
        return scores

    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    with suppress(_Overrun):
        return model.generate(**inputs, **lengths, do_sample=False, logits_processor=[stop_overrun])
    return None
