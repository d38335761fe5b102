"""The examples' architectures, tiny and with seeded weights, so that nothing is downloaded."""

from typing import Any

import tokenizers
import torch
import transformers

VOCABULARY = 257
WIDTH = 32


def byte_tokenizer() -> Any:
    symbols = ["<pad>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({symbol: i for i, symbol in enumerate(symbols)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<pad>", model_max_length=77
    )


def gpt2() -> Any:
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=WIDTH, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).eval()


def qwen_image() -> Any:
    import diffusers

    torch.manual_seed(0)
    text = transformers.Qwen2_5_VLConfig(
        text_config={
            "vocab_size": VOCABULARY,
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "bos_token_id": 0,
            "eos_token_id": 0,
            "rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]},
        },
        vision_config={"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16},
    )
    return diffusers.QwenImagePipeline(
        tokenizer=byte_tokenizer(),
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(text).eval(),
        transformer=diffusers.QwenImageTransformer2DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=16,
            axes_dims_rope=(4, 6, 6),
            joint_attention_dim=WIDTH,
        ).eval(),
        vae=diffusers.AutoencoderKLQwenImage(base_dim=4, num_res_blocks=0).eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
    )


def flux() -> Any:
    import diffusers

    torch.manual_seed(0)
    clip = transformers.CLIPTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    t5 = transformers.T5Config(
        vocab_size=VOCABULARY, d_model=WIDTH, d_kv=16, d_ff=WIDTH, num_layers=1, num_heads=2
    )
    return diffusers.FluxPipeline(
        tokenizer=byte_tokenizer(),
        tokenizer_2=byte_tokenizer(),
        text_encoder=transformers.CLIPTextModel(clip).eval(),
        text_encoder_2=transformers.T5EncoderModel(t5).eval(),
        transformer=diffusers.FluxTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            num_attention_heads=2,
            attention_head_dim=16,
            axes_dims_rope=(4, 6, 6),
            joint_attention_dim=WIDTH,
            pooled_projection_dim=WIDTH,
        ).eval(),
        vae=diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 3,
            up_block_types=["UpDecoderBlock2D"] * 3,
            block_out_channels=[4] * 3,
            norm_num_groups=1,
            shift_factor=0.1,
        ).eval(),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
    )
