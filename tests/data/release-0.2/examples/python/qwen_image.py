#!/usr/bin/env python
"""diffusers' QwenImagePipeline across attention backends, torchlap's and diffusers' own."""

import diffusers
import tiny_models

import torchlap

PROMPTS = ["a red fox", "a harbour town at dawn, with fishing boats along a stone pier, in oils"]


def make_study(options: torchlap.Options) -> torchlap.Study:
    name = options.flags["model"]
    if name == "tiny":
        pipe = tiny_models.qwen_image()
        params = {"height": 64, "width": 64, "num_inference_steps": 2}
    else:
        pipe = diffusers.QwenImagePipeline.from_pretrained(name, torch_dtype=options.dtype)
        params = {"height": 1024, "width": 1024, "num_inference_steps": 25}
    pipe.to(options.device, options.dtype).set_progress_bar_config(disable=True)

    def draw(workload: torchlap.Workload, lap: torchlap.Lap) -> object:
        lap.count("images", len(workload.prompts))
        return pipe(
            workload.prompts,
            true_cfg_scale=1.0,
            generator=lap.generator,
            output_type="pt",
            **{name: workload.params[name] for name in params},
        )

    their_math = torchlap.Backend("diffusers_math", diffusers.attention_backend("_native_math"))
    study = torchlap.Study("qwen-image", options).pipeline(draw)
    study.backends(["native", "math", "flash_varlen", "efficient", "cudnn", their_math])
    return study.workload("single", PROMPTS[:1], params).workload("batch", PROMPTS, params)


if __name__ == "__main__":
    torchlap.main(make_study, [torchlap.Flag("model", "tiny", "Such as Qwen/Qwen-Image")])
