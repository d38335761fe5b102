"""A result says what ran, and runs of other work are not taken for one."""

import json
import os
from pathlib import Path

import pytest

QUICK = ["--device", "cpu", "--threads", 1, "--rounds", 1, "--isolate", "none"]
EOS_SAMPLING = Path(__file__).resolve().parents[1] / "data/eos_sampling"
CONFIG = json.loads((EOS_SAMPLING / "config.json").read_text())


def metric(cell, name):
    return cell["metrics"][name]["value"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(CONFIG))
    return [*QUICK, "--checkpoint", "model", "--random-weights", "--max-new-tokens", 2]


def test_a_backend_s_prompt_length_is_its_own(measure, model):
    backends = "native+prompt_length=8,native,math"
    results = measure("torchlap", "llm", *model, "--prompt-length", 64, "--backends", backends)
    assert [metric(cell, "prompt_tokens") for cell in results["cells"][:3]] == [8, 64, 64]
    assert results["cells"][0]["identity"]["backend.prompt_length"] == "8"
    assert results["cells"][1]["identity"]["param.prompt_length"] == 64
    assert "ask for unequal work" in " ".join(results["comparisons"][0]["warnings"])


def test_resume_refuses_other_checking_and_other_files(run, model, tmp_path):
    prompts, config = tmp_path / "prompts.txt", tmp_path / "model/config.json"
    prompts.write_text("one\n")
    command = ["torchlap", "batching", *model, "--prompt-file", prompts, "--out", "out"]
    run(*command, "--no-verify")
    before = (tmp_path / "out/results.json").read_text()
    prompts.write_text("two\n")
    config.write_text(json.dumps(CONFIG | {"num_hidden_layers": 2}))
    refusal = run(*command, "--resume", status=2).stderr
    assert "check is 'false' in that run and 'true' in this one" in refusal
    assert "model is 'digest" in refusal
    assert "prompt_file is 'digest" in refusal
    assert (tmp_path / "out/results.json").read_text() == before


@pytest.mark.parametrize("name", ["libs/libmine.so", "libmine.so"])
def test_resume_refuses_a_rebuilt_library_however_it_is_found(run, build, model, tmp_path, name):
    library = tmp_path / "libs/libmine.so"
    library.parent.mkdir()
    code = (build / "lib/libexample_tiled_cpu.so").read_bytes()
    library.write_bytes(code)
    folders = filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
    env = {"LD_LIBRARY_PATH": ":".join(folders)}
    command = ["torchlap", "llm", *model, "--load", name, "--backends", "native", "--out", "out"]
    run(*command, env=env)
    run(*command, "--resume", env=env)
    library.write_bytes(code + b"rebuilt")
    assert "code.libmine.so is 'digest" in run(*command, "--resume", env=env, status=2).stderr


def test_a_journal_with_no_identity_resumes_with_a_note_but_is_checked(measure, tmp_path):
    def resume(*arguments):
        journal = tmp_path / "out/journal.jsonl"
        head, *lines = map(json.loads, journal.read_text().splitlines())
        del head["study_identity"]
        for line in lines:
            for cell in line["cells"]:
                cell.pop("identity", None)
        journal.write_text("".join(json.dumps(line) + "\n" for line in [head, *lines]))
        return measure("misbehaving", *QUICK, "--resume", *arguments)

    samples = measure("misbehaving", *QUICK, "--no-verify")["cells"][0]["samples_s"]
    kept = resume("--no-verify")
    assert kept["cells"][0]["samples_s"] == samples
    assert "no identity" in kept["warnings"][0]
    assert resume()["cells"][0]["identity"]["check"]


def test_merge_and_the_gates_refuse_other_token_counts(run, model):
    llm = ["torchlap", "llm", *model, "--backends", "native"]
    run(*llm, "--prompt-length", 64, "--max-new-tokens", 16, "--shard", "0/2", "--out", "long")
    run(*llm, "--prompt-length", 8, "--shard", "0/2", "--out", "short")
    files = ["long/results.json", "short/results.json"]
    run("torchlap", "check", files[0], "--golden", "golden.json", "--update")
    for said in (
        run("torchlap", "check", files[1], "--golden", "golden.json", status=1).stdout,
        run("torchlap", "merge", *files, "--out", "all", status=2).stderr,
        run("torchlap", "compare", *files, "--threshold", 5, status=2).stderr,
    ):
        assert "max_new_tokens is '16'" in said
        assert "prompt_length is '64'" in said


def test_param_sets_a_workload_s_parameter(measure, model):
    sizes = ["--prompt-length", 64, "--param", "batch=2", "--param", "prompt_length=8"]
    results = measure("torchlap", "llm", *model, "--backends", "native", *sizes)
    single, batch = results["cells"]
    assert (metric(single, "prompt_tokens"), metric(batch, "tokens")) == (8, 4)
    assert (results["environment"]["batch_size"], results["environment"]["prompt_length"]) == (2, 8)
    image = ["--backends", "native", "--size", 32, "--prompt", "a", "--param", "steps=3"]
    assert metric(measure("torchlap", "diffusion", *QUICK, *image)["cells"][0], "steps") == 3
    request = ["--samples", 1, "--prompt-length", 64, "--add-prefix", "--param", "block_size=8"]
    (cell,) = measure("torchlap", "batching", *model, *request)["cells"]
    assert metric(cell, "peak_blocks") >= metric(cell, "prompt_tokens") / 8 > 8


def test_settings_that_nothing_used_are_named(measure, model):
    batching = ["torchlap", "batching", *model, "--samples", 2]
    idle = ["--top-k", 5, "--burstiness", 0.5, "--max-batch-tokens", 64]
    idle += ["--compile", "--launch-gaps", "remove"]
    results = measure(*batching, *idle, "--backends", "padded,padded+block_size=8", status=1)
    assert [cell["status"] for cell in results["cells"]] == ["ok", "unused"]
    assert [warning.partition(" had no effect")[0] for warning in results["warnings"]] == [
        "--top-k",
        "--burstiness",
        "--compile",
        "--launch-gaps",
        "the workloads' parameter 'max_batch_tokens'",
    ]


def test_outputs_that_end_by_chance_get_no_verdict(run, tmp_path):
    files = ["--checkpoint", EOS_SAMPLING, "--prompt-file", EOS_SAMPLING / "prompts.jsonl"]
    drawn = ["--random-weights", "--stop-at-eos", "--do-sample", "--backends", "padded,paged"]
    shown = run("torchlap", "batching", *QUICK, *files, *drawn, "--rounds", 9, "--out", "o").stdout
    results = json.loads((tmp_path / "o/results.json").read_text())
    padded, paged = (metric(cell, "tokens") for cell in results["cells"])
    assert padded != paged
    (comparison,) = results["comparisons"]
    assert (comparison["verdict"], comparison["interval"]) == ("unresolved", [None, None])
    assert "No answer: padded and paged did unequal work." in shown
    assert not results["warnings"]
