"""Files that were written for other tools, through the command."""

import json
from pathlib import Path

import pytest

INPUTS = Path(__file__).resolve().parents[1] / "data/inputs"
QUICK = ["--device", "cpu", "--threads", 1, "--rounds", 1]
ONE_TOKEN = ["--max-new-tokens", 1]


@pytest.mark.parametrize(
    ("command", "metric", "expected"),
    [
        (["llm", *ONE_TOKEN], "prompt_tokens", len("low grey fog")),
        (["batching", *ONE_TOKEN], "prompt_tokens", len("low grey fog")),
        # A token a word, and 5 of the chat template.
        (["diffusion", "--size", 32, "--steps", 1], "text_tokens", 3 + 5),
    ],
)
def test_an_ambiguous_table_takes_a_column(run, measure, tmp_path, command, metric, expected):
    (tmp_path / "set.csv").write_text("Prompt;Caption\nfog;low grey fog\n")
    arguments = [*command, *QUICK, "--backends", "native", "--prompt-file", "set.csv"]
    assert "'Prompt', 'Caption'" in run("torchlap", *arguments, status=2).stderr
    (cell,) = measure("torchlap", *arguments, "--prompt-column", "caption")["cells"]
    assert cell["metrics"][metric]["value"] == expected


def test_an_output_that_the_context_cuts_short_is_said_beside_the_figures(run, tmp_path):
    record = {"question": "a " * 990, "output_tokens": 500}
    (tmp_path / "long.jsonl").write_text(json.dumps(record))
    command = ["torchlap", "batching", *QUICK, "--prompt-file", "long.jsonl"]
    said = " ".join(run(*command).stdout.split())
    assert "cut 1 of 1 outputs short, to 68 of the 500 tokens asked for" in said
    (tmp_path / "sweep.txt").write_text("--max-new-tokens 69\n--max-new-tokens 68\n")
    rows = run(*command, "--sweep", "sweep.txt", "--out", "sweep").stdout.splitlines()[2:]
    assert ["cut short" in row for row in rows] == [True, False]


def test_a_column_needs_a_file(run):
    assert "--prompt-file" in run("torchlap", "llm", "--prompt-column", "a", status=2).stderr


@pytest.mark.parametrize("command", [["llm", "--prompts", "a"], ["batching", "--samples", 1]])
def test_quantization_that_was_not_applied_is_reported(run, command):
    model = ["--checkpoint", INPUTS / "fp8_config", "--random-weights", "--backends", "native"]
    done = run("torchlap", *command, *model, *QUICK, *ONE_TOKEN)
    assert "quantization_config was not applied" in " ".join(done.stdout.split())


def test_goldens_in_the_form_of_iree_gate_a_run_under_the_given_key(run, measure, tmp_path):
    measure("torchlap", "llm", "--prompts", "a", "--backends", "native", *QUICK, *ONE_TOKEN)
    limits = {"golden_time_ms": {"pool": 1e9}, "golden_dispatch": {"pool": 1}}
    (tmp_path / "golden.json").write_text(json.dumps(limits))
    flags = ["--golden", "golden.json", "--device-key", "pool"]
    said = " ".join(run("torchlap", "check", "out/results.json", *flags, status=1).stdout.split())
    assert "1 of 2 checks failed" in said
    assert "is over the limit of 1 by" in said
    assert "--update" not in said


def test_a_sweep_takes_the_later_flags_of_transformers(run, tmp_path):
    pasted = "--samples\u00a01\u200b\n"
    (tmp_path / "sweep.txt").write_text((INPUTS / "sweep_async.txt").read_text() + pasted)
    flags = ["--sweep", "sweep.txt", "--prompt-length", 4, "--out", "out"]
    rows = run("torchlap", "batching", *flags, *QUICK, *ONE_TOKEN).stdout.splitlines()[2:]
    assert [row.split("|")[3].strip() for row in rows] == ["4", "4", "4", "1"]
    assert "use-async does not apply" in rows[0]
    assert "does not apply" not in rows[1]
    assert "block-table does not apply" in rows[2]
    (cell,) = json.loads((tmp_path / "out/row-1/results.json").read_text())["cells"]
    assert any("use_async does not apply" in warning for warning in cell["warnings"])
