#!/usr/bin/env python
"""transformers' generate across attention backends."""

import tiny_models
import transformers

import torchlap

PROMPTS = ["The capital of France is", "In a hole in the ground, by the old mill, there lived a"]


def make_study(options: torchlap.Options) -> torchlap.Study:
    name = options.flags["model"]
    if name == "tiny":
        model, tokenizer = tiny_models.gpt2(), tiny_models.byte_tokenizer()
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=options.dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model.to(options.device, options.dtype)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def generate(workload: torchlap.Workload, lap: torchlap.Lap) -> object:
        tokens = workload.params["new_tokens"]
        with lap.stage("tokenize"):
            inputs = tokenizer(
                workload.prompts, padding=True, padding_side="left", return_tensors="pt"
            ).to(lap.device)
        with lap.stage("generate"):
            lap.count("tokens", tokens * len(workload.prompts))
            return model.generate(
                **inputs,
                min_new_tokens=tokens,
                max_new_tokens=tokens,
                do_sample=False,
                pad_token_id=tokenizer.pad_token_id,
            )

    study = torchlap.Study("generate", options).pipeline(generate)
    study.backends(["native", "math", "flash_varlen"])
    study.workload("single", PROMPTS[:1], {"new_tokens": 32})
    return study.workload("batch", PROMPTS, {"new_tokens": 32})


if __name__ == "__main__":
    torchlap.main(make_study, [torchlap.Flag("model", "tiny", "Such as openai-community/gpt2")])
