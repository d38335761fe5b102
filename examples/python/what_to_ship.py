#!/usr/bin/env python
"""What to ship for SmolLM2: bf16, two kinds of int8, or a static cache?"""

import torch
import transformers
from torchao.quantization import Int8WeightOnlyConfig, quantize_

import torchlap

PROMPTS = ["The capital of France is", "In a hole in the ground, by the old mill, there lived a"]


def make_study(options: torchlap.Options) -> torchlap.Study:
    name = options.flags["model"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model.to(options.device)

    def generate(workload: torchlap.Workload) -> object:
        inputs = tokenizer(workload.prompts, padding=True, return_tensors="pt").to(options.device)
        tokens = model.generate(**inputs, min_new_tokens=16, max_new_tokens=16, do_sample=False)
        return tokenizer.batch_decode(tokens, skip_special_tokens=True)

    changes = {
        "bf16": lambda copy: copy.bfloat16(),
        "int8": lambda copy: quantize_(copy, Int8WeightOnlyConfig()),
        "static_cache": lambda copy: copy.generation_config.update(cache_implementation="static"),
    }
    if options.device.type == "cpu":
        changes["dynamic_int8"] = lambda copy: torch.ao.quantization.quantize_dynamic(
            copy, {torch.nn.Linear}
        )
    variants = [torchlap.variant(model, change, name) for name, change in changes.items()]
    study = torchlap.Study("what-to-ship", options, quality="measure").pipeline(generate)
    return study.backends(["default", *variants]).workload("chat", PROMPTS)


if __name__ == "__main__":
    torchlap.main(make_study, [torchlap.Flag("model", "HuggingFaceTB/SmolLM2-135M")])
