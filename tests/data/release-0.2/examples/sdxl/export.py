"""Exports SDXL as the AOTInductor packages and input files that suite.json names.

python export.py --model path/to/stable-diffusion-xl-base-1.0 --device cuda --out sdxl
python export.py --model tiny --out sdxl
torchlap suite sdxl/suite.json
"""

import argparse
import copy
import shutil
import string
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

PROMPT = "a red fox in fresh snow"
NEGATIVE_PROMPT = "blurry"
STEPS = 3
GUIDANCE = 5.0

# Scalar kernels and an unoptimised wrapper compile in a fraction of the time.
QUICK_COMPILE = {"aot_inductor.compile_wrapper_opt_level": "O0", "cpp.vec_isa_ok": False}


class PromptEncoder(nn.Module):
    """Each tokenizer's ids [2, length], the negative prompt first, to states and pooled states."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        self.first, self.second = pipeline.text_encoder, pipeline.text_encoder_2

    def forward(self, first_ids: Tensor, second_ids: Tensor) -> tuple[Tensor, Tensor]:
        first = self.first(first_ids, output_hidden_states=True)
        second = self.second(second_ids, output_hidden_states=True)
        states = torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1)
        return states, second.text_embeds


class ScheduledUnet(nn.Module):
    """One guided Euler step on latents [1, 4, height, width]. Step 0 takes unit noise."""

    def __init__(self, pipeline: Any, size: int) -> None:
        super().__init__()
        self.unet = pipeline.unet
        scheduler = EulerDiscreteScheduler.from_config(pipeline.scheduler.config)
        scheduler.set_timesteps(STEPS)
        self.noise_scale = float(scheduler.init_noise_sigma)
        self.register_buffer("sigmas", scheduler.sigmas.clone())
        self.register_buffer("timesteps", scheduler.timesteps.clone())
        self.register_buffer("time_ids", torch.tensor([[size, size, 0.0, 0.0, size, size]] * 2))

    def forward(self, latents: Tensor, states: Tensor, pooled: Tensor, step: Tensor) -> Tensor:
        sigma, next_sigma = self.sigmas[step], self.sigmas[step + 1]
        sample = latents.float() * torch.where(step == 0, self.noise_scale, 1.0)
        scaled = (sample / torch.sqrt(sigma**2 + 1)).to(latents.dtype)
        noise = self.unet(
            torch.cat([scaled, scaled]),
            self.timesteps[step],
            states,
            added_cond_kwargs={"text_embeds": pooled, "time_ids": self.time_ids},
        ).sample.float()
        guided = noise[:1] + GUIDANCE * (noise[1:] - noise[:1])
        return (sample + guided * (next_sigma - sigma)).to(latents.dtype)


class VaeDecoder(nn.Module):
    """Latents to an image [1, 3, height, width] in [0, 1]. SDXL's VAE overflows in fp16."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        self.vae = pipeline.vae.float()

    def forward(self, latents: Tensor) -> Tensor:
        image = self.vae.decode(latents.float() / self.vae.config.scaling_factor).sample
        return (image / 2 + 0.5).clamp(0, 1)


class Quantised(nn.Module):
    """Keeps a weight in 8 bits, with a scale for each output channel."""

    def __init__(self, weight: Tensor, storage: torch.dtype) -> None:
        super().__init__()
        self.storage = storage
        largest = torch.finfo(storage).max if storage.is_floating_point else 127
        peak = weight.detach().abs().amax(dim=tuple(range(1, weight.dim())), keepdim=True)
        self.register_buffer("scale", peak.float().clamp(min=1e-8) / largest)
        self.dtype = weight.dtype

    def store(self, weight: Tensor) -> Tensor:
        scaled = weight.float() / self.scale
        return (scaled if self.storage.is_floating_point else scaled.round()).to(self.storage)

    def forward(self, stored: Tensor) -> Tensor:
        return (stored.float() * self.scale).to(self.dtype)


def quantise(module: nn.Module, storage: torch.dtype) -> nn.Module:
    module = copy.deepcopy(module).requires_grad_(False)
    for layer in list(module.modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weight = Quantised(layer.weight, storage)
            layer.weight = nn.Parameter(weight.store(layer.weight), requires_grad=False)
            nn.utils.parametrize.register_parametrization(layer, "weight", weight, unsafe=True)
    return module


def save_tiny_model(folder: Path) -> None:
    """Writes a diffusers folder with SDXL's parts, each as small as it goes, and seeded weights."""
    torch.manual_seed(0)
    letters = list(string.ascii_lowercase)
    tokens = [
        *letters,
        *(f"{letter}</w>" for letter in letters),
        "<|startoftext|>",
        "<|endoftext|>",
    ]
    tokenizer = CLIPTokenizer(
        vocab={token: index for index, token in enumerate(tokens)}, merges=[], model_max_length=24
    )

    def text_config(layers: int) -> Any:
        return CLIPTextConfig(
            vocab_size=len(tokens),
            bos_token_id=len(tokens) - 2,
            eos_token_id=len(tokens) - 1,
            hidden_size=8,
            intermediate_size=16,
            projection_dim=8,
            num_attention_heads=2,
            num_hidden_layers=layers,
            max_position_embeddings=24,
        )

    StableDiffusionXLPipeline(
        vae=AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, scaling_factor=0.13025),
        text_encoder=CLIPTextModel(text_config(2)),
        text_encoder_2=CLIPTextModelWithProjection(text_config(1)),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
        unet=UNet2DConditionModel(
            sample_size=8,
            block_out_channels=(16,),
            down_block_types=("CrossAttnDownBlock2D",),
            mid_block_type=None,
            up_block_types=("UpBlock2D",),
            layers_per_block=1,
            norm_num_groups=2,
            attention_head_dim=2,
            cross_attention_dim=16,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=2,
            projection_class_embeddings_input_dim=20,
        ),
        scheduler=EulerDiscreteScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            steps_offset=1,
            timestep_spacing="leading",
        ),
    ).save_pretrained(folder)


def compile_package(
    module: nn.Module, inputs: tuple[Tensor, ...], path: Path, settings: dict[str, Any]
) -> None:
    print(f"compiling {path}", flush=True)
    with torch.no_grad():
        program = torch.export.export(module.eval(), inputs)
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(path), inductor_configs=dict(settings)
        )


def token_ids(tokenizer: Any) -> Tensor:
    prompts = [NEGATIVE_PROMPT, PROMPT]
    return tokenizer(prompts, padding="max_length", truncation=True, return_tensors="pt").input_ids


def export(model: Path, out: Path, device: torch.device, settings: dict[str, Any]) -> None:
    dtype = torch.float32 if device.type == "cpu" else torch.float16
    pipeline = StableDiffusionXLPipeline.from_pretrained(model, dtype=dtype).to(device)
    side = pipeline.unet.config.sample_size
    noise = torch.randn(1, 4, side, side, generator=torch.Generator().manual_seed(0))
    noise = noise.to(device, dtype)
    ids = (token_ids(pipeline.tokenizer).to(device), token_ids(pipeline.tokenizer_2).to(device))
    encoder = PromptEncoder(pipeline)
    with torch.no_grad():
        states, pooled = encoder(*ids)
    inputs = {"ids_1": ids[0], "ids_2": ids[1], "noise": noise, "states": states, "pooled": pooled}
    for name, tensor in inputs.items():
        np.save(out / f"{name}.npy", tensor.cpu().numpy())

    unet = ScheduledUnet(pipeline, side * pipeline.vae_scale_factor).to(device)
    unet_inputs = (noise, states, pooled, torch.zeros(1, dtype=torch.int64, device=device))
    compile_package(encoder, ids, out / "prompt_encoder.pt2", settings)
    compile_package(unet, unet_inputs, out / "scheduled_unet.pt2", settings)
    compile_package(VaeDecoder(pipeline), (noise,), out / "vae_decode.pt2", settings)
    storages = {"int8": torch.int8}
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 9):
        storages["fp8"] = torch.float8_e4m3fn
    for name, storage in storages.items():
        compile_package(quantise(unet, storage), unet_inputs, out / f"unet_{name}.pt2", settings)
    shutil.copy(Path(__file__).with_name("suite.json"), out)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", required=True, help="a diffusers SDXL folder, or 'tiny'")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--device", default="cpu", type=torch.device)
    options = parser.parse_args()
    tiny = options.model == "tiny"
    model = options.out / "tiny" if tiny else Path(options.model)
    if not tiny and not (model / "model_index.json").is_file():
        parser.error(f"{model} is not a diffusers folder: it has no model_index.json")
    options.out.mkdir(parents=True, exist_ok=True)
    if tiny:
        save_tiny_model(model)
    export(model, options.out, options.device, QUICK_COMPILE if tiny else {})


if __name__ == "__main__":
    main()
