"""Studies of transformers' GPT-2 through the Python package."""

import seeded_gpt2

import torchlap


def generation(study: torchlap.Study, options: torchlap.Options) -> torchlap.Study:
    model = seeded_gpt2.gpt2(options.device, options.dtype)
    batches = {"single": [12], "left_padded": [5, 12]}
    inputs = {name: seeded_gpt2.prompts(options.device, batches[name]) for name in batches}
    tokens = options.flags["tokens"]
    study.pipeline(lambda workload: seeded_gpt2.generate(model, inputs[workload.name], tokens))
    for name in batches:
        study.workload(name)
    return study


def make_study(options: torchlap.Options) -> torchlap.Study:
    part = options.flags["part"]
    study = torchlap.Study(part, options)
    if part == "generate":
        return generation(study, options).backends(["native", "math", "flash_varlen", "efficient"])
    if part == "triton":
        from triton_attention import triton_attention

        return generation(study, options).backends(["native", torchlap.kernel(triton_attention)])
    if part != "compiled":
        raise torchlap.InputError(f"there is no part '{part}'")
    model = seeded_gpt2.gpt2(options.device, options.dtype, layers=2).transformer
    ids = seeded_gpt2.prompts(options.device, [128] * 4)["input_ids"]
    study.pipeline(lambda _: model(ids, use_cache=False).last_hidden_state)
    with_graphs = torchlap.compiled(model, "with_graphs", mode="reduce-overhead")
    return study.backends(["default", torchlap.compiled(model), with_graphs])


if __name__ == "__main__":
    part = torchlap.Flag("part", "generate", "generate, triton or compiled")
    torchlap.main(make_study, [part, torchlap.Flag("--tokens", seeded_gpt2.NEW_TOKENS)])
