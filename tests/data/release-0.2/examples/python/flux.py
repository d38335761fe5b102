#!/usr/bin/env python
"""A FLUX pipeline on built-in kernels and one written in Python.

With --backends native,compiled it times torch.compile instead.
"""

import diffusers
import tiny_models
import torch
from kernels_in_python import plain_attention

import torchlap

# A backend's parameters, such as threads, are among a workload's too.
SETTINGS = ("height", "width", "num_inference_steps")


class Flux(torchlap.Pipeline):
    def __init__(self, pipe: diffusers.FluxPipeline) -> None:
        self.pipe = pipe

    def load(self, context: torchlap.LoadContext) -> None:
        self.pipe.to(context.device, context.dtype).set_progress_bar_config(disable=True)

    def bind(self, cell: torchlap.Cell) -> torchlap.Trial:
        return Drawing(self.pipe, cell.workload)


class Drawing(torchlap.Trial):
    def __init__(self, pipe: diffusers.FluxPipeline, workload: torchlap.Workload) -> None:
        self.pipe = pipe
        self.prompts = workload.prompts
        self.settings = {name: workload.params[name] for name in SETTINGS}

    def run(self, lap: torchlap.Lap) -> object:
        with lap.stage("encode"), torch.no_grad():
            text, pooled, _ = self.pipe.encode_prompt(self.prompts, max_sequence_length=128)
        with lap.stage("draw"):
            lap.count("images", len(self.prompts))
            return self.pipe(
                prompt_embeds=text,
                pooled_prompt_embeds=pooled,
                generator=lap.generator,
                output_type="np",
                **self.settings,
            )


def make_study(options: torchlap.Options) -> torchlap.Study:
    name = options.flags["model"]
    if name == "tiny":
        pipe, side = tiny_models.flux(), 64
    else:
        pipe, side = diffusers.FluxPipeline.from_pretrained(name, torch_dtype=options.dtype), 1024
    study = torchlap.Study("flux", options).pipeline(Flux(pipe))
    study.backends(["native", "math", torchlap.kernel(plain_attention)])
    study.define(torchlap.compiled(pipe.transformer))
    params = {"height": side, "width": side, "num_inference_steps": 4}
    return study.workload("single", ["a red fox in the snow"], params)


if __name__ == "__main__":
    model = torchlap.Flag("model", "tiny", "Such as black-forest-labs/FLUX.1-schnell")
    torchlap.main(make_study, [model])
