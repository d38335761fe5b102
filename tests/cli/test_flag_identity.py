"""Each flag of a measuring command changes the study's identity, or is known to change no work."""

import json
import re

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

# How long and in which processes a study is measured, and what is written.
NO_WORK = {
    *("--help", "--budget", "--rounds", "--pairing", "--min-warm-up", "--delay", "--require"),
    *("--quality", "--explain"),
    *("--isolate", "--max-launches", "--timeout", "--resume", "--shard", "--sweep"),
    *("--out", "--capture-cases", "--save-call", "--save-failing-calls", "--trace"),
    *("--show-output", "--benchmark-dir", "--save-images"),
    *("--use-async", "--no-use-async", "--block-table"),
}
# These make no study, and so have no identity.
NO_STUDY = {"generate", "backends", "conform", "selftest", "check", "compare", "report", "merge"}
# The CPU allows one value of each, so the identity can only be seen to hold it.
ONE_VALUE = {"--device": "cpu", "--timer": "host"}
# It changes the work only on a GPU: tests/timing sees that on the simulated device.
GPU_ONLY = {"--launch-gaps"}
# A shard past the last workload loads the study, and times nothing.
LOAD_ONLY = "--device cpu --threads 1 --isolate none --shard 99/100"

# One piece of code reads these for every command, so they are changed on one.
COMMON = [
    "--backends native+long_context=on",
    "--backends native+tf32=on",
    "--param batch=3",
    "--dtype bf16",
    "--threads 2",
    "--seed 1",
    "--cache cold",
    "--launch-gaps remove",
    "--no-verify",
    "--load {build}/lib/libfaulty_kernels.so",
    "--axis batch=1,2",
]
PROMPTS = ["--prompt-file prompts.csv", "--prompt-column other --prompt-file prompts.csv"]
MODEL = ["--checkpoint model --random-weights", "--random-weights", "--temperature 2"]
MODEL += ["--top-k 3", "--top-p 0.5", "--compile", *PROMPTS]
# For each command: its arguments, and the changes to add to them in turn.
CHANGES = {
    "llm": (
        "--temperature 1",
        [
            *COMMON,
            *MODEL,
            "--max-new-tokens 3",
            "--max-length 99",
            "--batch-size 2",
            "--prompt-length 5",
            "--prompts a",
        ],
    ),
    "batching": (
        "--samples 2 --request-rate 9",
        [
            *MODEL,
            "--do-sample",
            "--samples 1",
            "--prompt-length 5",
            "--max-new-tokens 3",
            "--stop-at-eos",
            "--add-prefix",
            "--num-return-sequences 2",
            "--request-rate 5",
            "--burstiness 2",
            "--goodput ttft:5",
            "--num-blocks 99",
            "--block-size 8",
            "--max-batch-tokens 64",
            "--no-prefix-sharing",
        ],
    ),
    "diffusion": (
        "--negative-prompt a",
        [
            *PROMPTS,
            "--prompts a",
            "--batch-size 3",
            "--size 32",
            "--width 32",
            "--height 32",
            "--steps 2",
            "--negative-prompt b",
            "--cfg-scale 2",
        ],
    ),
    "kernels": ("--input-file cases.txt", ["--input-file other_cases.txt"]),
    "module": (
        "scale.pt --input 2xf32",
        ["--function twice", "--input f32=3", "--parameters scale.safetensors", "--expected 2xf32"],
    ),
    "suite": ("suite.json", ["--entries first"]),
}
# Another value needs a checkpoint from diffusers: test_against_diffusers.py sees its digest.
ELSEWHERE = {"diffusion": {"--model"}}


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(2))

    def forward(self, x: torch.Tensor, factor: float = 1.0) -> torch.Tensor:
        return x * self.weight * factor

    @torch.jit.export
    def twice(self, x: torch.Tensor) -> torch.Tensor:
        return 2 * x


@pytest.fixture
def files(tmp_path):
    (tmp_path / "model").mkdir()
    sizes = {"vocab_size": 256, "n_positions": 256, "n_embd": 8, "n_layer": 1, "n_head": 1}
    (tmp_path / "model/config.json").write_text(json.dumps({"model_type": "gpt2", **sizes}))
    (tmp_path / "prompts.csv").write_text("prompt,other\none,three\ntwo,four\n")
    (tmp_path / "cases.txt").write_text("attention batch=1 heads=1 q=8 kv=8 dim=32\n")
    (tmp_path / "other_cases.txt").write_text("attention batch=2 heads=1 q=8 kv=8 dim=32\n")
    torch.jit.script(Scale()).save(str(tmp_path / "scale.pt"))
    header = json.dumps({"weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}).encode()
    (tmp_path / "scale.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + np.zeros(2, np.float32).tobytes()
    )
    modules = [{"name": name, "file": "scale.pt", "inputs": ["2xf32"]} for name in ("first", "b")]
    (tmp_path / "suite.json").write_text(json.dumps({"format": 1, "modules": modules}))


def flag_of(change):
    return re.match(r"[\w-]+", change)[0]


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("command", CHANGES)
def test_each_flag_changes_the_identity_or_changes_no_work(build, run, tmp_path, command):
    arguments, changes = CHANGES[command]
    known = {*NO_WORK, *ONE_VALUE, *map(flag_of, COMMON + changes), *ELSEWHERE.get(command, ())}
    known |= GPU_ONLY
    for names in re.findall(r"^ +((?:-[\w-]+,? *)+)", run("torchlap", command, "-h").stdout, re.M):
        assert known & set(re.findall(r"--[\w-]+", names)), f"does {names} change the work?"

    def identity_with(change):
        words = f"{arguments} {LOAD_ONLY} {change} --out out".split()
        run("torchlap", command, *(word.format(build=build) for word in words), status=1)
        return json.loads((tmp_path / "out/results.json").read_text())["identity"]

    plain = identity_with("")
    assert {flag: plain[flag.removeprefix("--")] for flag in ONE_VALUE} == ONE_VALUE
    if command == "llm":
        assert identity_with("--rounds 3 --pairing runs --trace --delay 1") == plain
    seen = [plain]
    for change in changes:
        identity = identity_with(change)
        assert identity not in seen, change
        seen.append(identity)


def test_no_subcommand_is_left_out(run):
    names = re.findall(r"^  (\w+) ", run("torchlap", "--help").stdout, re.M)
    assert set(names) == {*CHANGES, *NO_STUDY}
