"""`llm`, `generate` and `batching` on the built-in model."""

import json
import os

import pytest

QUICK = ["--device", "cpu", "--rounds", 1, "--max-new-tokens", 3]
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": 99,
    "n_positions": 32,
    "n_embd": 16,
    "n_layer": 1,
    "n_head": 2,
}


def metric(cell, name):
    return cell["metrics"][name]["value"]


def write_config(tmp_path, **changes):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(CONFIG | changes))
    return ["--checkpoint", "model", "--random-weights"]


def test_every_backend_generates_the_same_count_from_config_alone(measure, tmp_path):
    backends = "native,math,flash,flash_varlen,math+kv_cache=off"
    cells = measure("torchlap", "llm", *QUICK, *write_config(tmp_path), "--backends", backends)[
        "cells"
    ]
    assert [(cell["workload"], cell["status"], metric(cell, "tokens")) for cell in cells] == (
        [("single", "ok", 3)] * 5 + [("batch", "ok", 12)] * 5
    )
    for cell in cells:
        parts = metric(cell, "time_to_first_token") + 2 * metric(cell, "time_per_token")
        assert cell["notes"]["optimized"] == ("false" if "math" in cell["backend"] else "true")
        assert 0 < parts <= cell["samples_s"][0]
        assert (
            metric(cell, "prompt_tokens")
            == {"single": 29, "batch": 29 + 22 + 15 + 8}[cell["workload"]]
        )


def test_a_prompt_with_no_room_fails_and_the_rest_reach_the_history(measure, tmp_path):
    (tmp_path / "prompts.txt").write_text("a prompt that is too long\nsecond\n", encoding="utf-16")
    arguments = [
        "--prompts",
        "one, two",
        "--prompt-file",
        "prompts.txt",
        "--max-length",
        12,
        "--benchmark-dir",
        "history",
    ]
    cells = measure("torchlap", "llm", "--device", "cpu", "--rounds", 1, *arguments, status=1)[
        "cells"
    ]
    assert [cell["status"] for cell in cells] == ["ok", "ok", "failed", "failed", "ok", "ok"]
    assert "no room" in cells[2]["reason"]
    runs = json.loads((tmp_path / "history/inference_metrics.json").read_text())["runs"]
    assert [(run["optimized"], run["prompt_length"], run["generated_length"]) for run in runs] == [
        (False, 8, 4),
        (True, 8, 4),
        (False, 6, 6),
        (True, 6, 6),
    ]


def test_the_history_has_a_line_for_each_workload_and_prompt_length(run, tmp_path):
    command = ["torchlap", "llm", "--device", "cpu", "--rounds", 1, "--max-new-tokens", 1]
    for index, (length, backends) in enumerate([(8, "native"), (8, "native,math"), (64, "native")]):
        flags = ["--prompt-length", length, "--backends", backends, "--out", f"out{index}"]
        run(*command, *flags, "--benchmark-dir", "history")
    runs = json.loads((tmp_path / "history/inference_metrics.json").read_text())["runs"]
    first, again, longer = (r["identity"] for r in runs if r["run_name"] == "single/native")
    assert first == again != longer
    chart = (tmp_path / "history/performance_over_time.svg").read_text()
    for tokens in (8, 64, 8 + 6 + 4 + 2, 64 + 48 + 32 + 16):
        assert chart.count(f">native, {tokens} + ") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["llm", "--checkpoint", "./absent"], "'./absent' does not exist"),
        (["llm", "--checkpoint", "no/model"], "HF_HUB_OFFLINE is set"),
        (["llm", "--prompts", "x" * 2048, "y" * 3000], "context length of 2048"),
        (["llm", "--backends", "native,flush"], "the known ones are native, math"),
        (["generate", "--prompt", ""], "the prompt is empty"),
        (
            ["generate", "--prompt", "a", "--max-new-tokens", 2048],
            "pass the model's context length",
        ),
        (["batching", "--num-blocks", 1], "the whole pool has 1"),
        (["batching", "--goodput", "ttft"], "ttft:MS"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, message):
    errors = run("torchlap", *arguments, status=2, env={"HF_HUB_OFFLINE": "1"}).stderr
    assert errors.count(message) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, '"mamba", and torchlap needs one of gpt2, llama, mistral, phi3'),
        ({"n_head": 0}, '"n_head" is 0'),
        ({"n_embd": 1 << 20}, "GB free"),
    ],
)
def test_a_model_that_cannot_run_is_refused(run, tmp_path, changes, message):
    assert message in run("torchlap", "llm", *write_config(tmp_path, **changes), status=2).stderr


def test_a_long_context_fills_the_room_and_the_cpu_does_not_compile(measure, tmp_path):
    model = write_config(tmp_path, n_positions=200)
    flags = "--device cpu --compile --max-new-tokens 2 --batch-size 1 --rounds 1"
    backends = ["--backends", "native,native+long_context=on"]
    results = measure("torchlap", "llm", *model, *flags.split(), *backends)
    assert [metric(cell, "prompt_tokens") for cell in results["cells"]] == [128, 198] * 2
    assert {metric(cell, "compiled") for cell in results["cells"]} == {0}
    assert "--compile had no effect" in " ".join(results["warnings"])


def test_sampling_follows_the_seed(run, tmp_path):
    def tokens(*arguments):
        done = run("torchlap", "generate", "--prompt", "a", "--ignore-eos", "--json", *arguments)
        return json.loads(done.stdout)["output_ids"]

    drawn = tokens("--temperature", 1, "--seed", 7)
    assert len(drawn) == 32
    assert drawn == tokens("--temperature", 1, "--seed", 7) != tokens("--seed", 7)


def test_serving_does_the_same_work_on_every_backend(measure):
    arguments = [
        "--samples",
        6,
        "--prompt-length",
        8,
        "--add-prefix",
        "--num-return-sequences",
        2,
        "--do-sample",
    ]
    backends = ["--attn", "paged,sdpa,padded,paged+prefix_sharing=off"]
    cells = measure("torchlap", "batching", *QUICK, *arguments, *backends, "--compile")["cells"]
    paged, sdpa, _, unshared = cells
    assert {(cell["status"], metric(cell, "tokens")) for cell in cells} == {
        ("ok", metric(paged, "tokens"))
    }
    # Requests 5 and 6 reuse two blocks each; the warm-up's prefixes would give more.
    assert metric(paged, "prefix_hit_rate") * metric(paged, "prompt_tokens") == pytest.approx(
        4 * 32
    )
    assert metric(unshared, "prefix_hit_rate") == 0
    assert metric(paged, "peak_blocks") < metric(unshared, "peak_blocks")
    assert "forward/gather" in json.dumps(sdpa["stages"])
    assert "gather" not in json.dumps(paged["stages"])
    assert paged["notes"]["compile"] == "does not apply on cpu"


def test_a_sweep_goes_on_after_a_row_that_fails(run, tmp_path):
    (tmp_path / "my prompts.jsonl").write_text('{"prompt": "a", "output_tokens": 2.0}\n' * 2)
    lines = [
        "# rows",
        "A title",
        "--attn flush",
        "",
        "--Prompt-File\t'my prompts.jsonl' --compile # last",
    ]
    (tmp_path / "sweep.txt").write_text("\r\n".join(lines))
    table = run(
        "torchlap", "batching", "--sweep", "sweep.txt", *QUICK, "--out", "out", status=1
    ).stdout
    header, _, title, unknown, good = (
        [cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()
    )
    assert header == ["Arguments", "Duration (s)", "Generated tokens", "Throughput (tok/s)"]
    assert title[1] == unknown[1] == "ERROR"
    assert title[3].startswith("sweep.txt:2: expected flags")
    assert "flush" in unknown[3]
    assert "compile does not apply on cpu" in good[0]
    assert good[2] == "4"
    assert (tmp_path / "out/sweep.md").read_text() == table


def download(run, tmp_path, script, status):
    """Runs a study of a model that is not cached, with a shell script in place of `hf`."""
    hf = tmp_path / "bin/hf"
    hf.parent.mkdir()
    hf.write_text("#!/bin/sh\n" + script)
    hf.chmod(0o755)
    env = {
        "PATH": f"{hf.parent}:{os.environ['PATH']}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_TOKEN": "hf_0123456789abcdef",
    }
    arguments = ["--checkpoint", "me/large", "--timeout", 4]
    return run("torchlap", "llm", *arguments, env=env, status=status)


def test_a_download_shows_its_progress_and_may_outlast_the_timeout(run, tmp_path):
    script = r"""
        [ "$HF_HUB_DISABLE_PROGRESS_BARS $TQDM_POSITION" = "0 -1" ] || exit 1
        for size in $(seq 30); do printf '\n\r%sMB %s\033[A' $size $HF_TOKEN >&2; sleep 0.2; done
        echo "Error: the disk is full, $HF_TOKEN"; exit 1
        """
    done = download(run, tmp_path, script, status=2)
    assert "Downloading me/large: " in done.stderr
    assert "could not download it: Error: the disk is full" in done.stderr
    assert "0123456789abcdef" not in done.stdout + done.stderr


def test_a_download_that_stalls_times_out(run, tmp_path):
    done = download(run, tmp_path, r"printf '\r1MB' >&2; exec sleep 60", status=1)
    assert "Downloading me/large: 1MB" in done.stderr
    assert "the worker was killed after 4 s" in done.stdout
