import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import hanging_worker, is_running

pytestmark = pytest.mark.reference

SCRIPT = Path(__file__).with_name("misbehaving.py")


def start(folder, *flags, **environment):
    """By a relative path, from a folder that the script then leaves."""
    return subprocess.Popen(
        [sys.executable, "-B", SCRIPT.name, "--rounds", "2", "--out", folder, *flags],
        cwd=SCRIPT.parent,
        env={**os.environ, "WORK_IN": str(folder), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    return output


def cells(folder):
    return json.loads((folder / "results.json").read_text())["cells"]


def test_a_crash_costs_one_cell(tmp_path):
    finish(start(tmp_path, "--backends", "default,crash=on", "--shard", "0/2"), 1)
    assert [cell["status"] for cell in cells(tmp_path)] == ["ok", "crashed"]


def test_backends_act_on_the_copy_in_another_dtype(tmp_path):
    backends = "default,dtype=bf16,broken+dtype=bf16,compiled+dtype=bf16"
    flags = ["--device", "cpu", "--rounds", "2", "--out", tmp_path, "--backends", backends]
    script = SCRIPT.with_name("patched_model.py")
    assert subprocess.run([sys.executable, "-B", script, *flags], check=False).returncode == 1
    found = cells(tmp_path)
    assert [cell["status"] for cell in found] == ["ok", "ok", "wrong", "ok"]
    assert "the layer 1 gives a relative error of 1 " in found[2]["reason"]
    assert [found[i]["metrics"]["compiled_runs"]["value"] for i in (1, 3)] == [0, 1]


def test_ctrl_c_and_resume(tmp_path):
    (tmp_path / "hang").touch()
    process = start(tmp_path, HANG=str(tmp_path / "hang"))
    worker = hanging_worker(tmp_path / "worker.log")
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(process, 130)
    first, second = cells(tmp_path)
    assert (first["status"], second["status"], is_running(worker)) == ("ok", "pending", False)

    assert "factor" in finish(start(tmp_path, "--resume", "--factor", "3", "--isolate=none"), 2)
    finish(start(tmp_path, "--resume"), 0)
    assert cells(tmp_path)[0]["samples_s"] == first["samples_s"]


def test_a_library_is_digested_though_the_factory_changes_folder(build, tmp_path):
    shutil.copy(build / "lib/libexample_tiled_cpu.so", tmp_path / "libmine.so")
    flags = ["--load", "./libmine.so", "--load", "", "--isolate", "none"]
    finish(start(tmp_path, *flags, LOAD_IN=str(build)), 0)
    identity = json.loads((tmp_path / "results.json").read_text())["identity"]
    assert [key for key in identity if key.startswith("code.")] == ["code.libmine.so"]


def test_one_import_gives_the_assertions_too():
    code = "import torchlap; print(torchlap.testing.assert_conforms.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "assert_conforms\n"


def test_a_factory_that_raises_shows_its_traceback(tmp_path):
    output = finish(start(tmp_path, "--broken", "--isolate", "none"), 1)
    assert output.startswith("misbehaving.py: OSError: no weights\n  Traceback")


def test_two_ranks(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1] - 1)  # the ranks meet on the next one
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    for process in [start(tmp_path, RANK=rank, LOCAL_RANK=rank, **group) for rank in "01"]:
        finish(process, 0)
    assert json.loads((tmp_path / "results.json").read_text())["environment"]["ranks"] == 2


def test_compare_runs_two_scripts(run, tmp_path):
    old = SCRIPT.read_text().replace('.workload("second")', "")
    for name, text in {"old.py": old, "new.py": old.replace('r", 2)', 'r", 3)')}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    run("torchlap", "compare", "--run", "old.py", "new.py", "--max-launches=1", "--out=.", status=1)
    assert [cell["status"] for cell in cells(tmp_path)] == ["ok", "wrong"]


def test_resume_refuses_an_edited_script_or_module(tmp_path):
    script, module, moved = (tmp_path / name for name in ("bench.py", "a/utils.py", "b/utils.py"))
    lazy = "        __import__('utils')\n        return x *"
    script.write_text(SCRIPT.read_text().replace("        return x *", lazy))
    for width, file in enumerate((module, moved)):
        file.parent.mkdir()
        file.write_text(f"WIDTH = {width}\n")

    def bench(*flags, folder="a"):
        env = {**os.environ, "PYTHONPATH": f"{tmp_path / folder}:{os.environ['PYTHONPATH']}"}
        command = [sys.executable, "-B", script, "--rounds=1", "--isolate=none", *flags]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert bench("--isolate=worker").returncode == 0
    for file in (script, module):
        text = file.read_text()
        file.write_text(text + "# edited\n")
        refused = bench("--resume")
        assert (refused.returncode, f"{file} has changed" in refused.stderr) == (2, True)
        file.write_text(text)
    assert "2 of 2 cells are kept" in bench("--resume").stderr

    journal = tmp_path / "torchlap-results/bench.py/journal.jsonl"
    head, cells = map(json.loads, journal.read_text().splitlines())
    del cells["cells"][1]  # as if the run had been stopped there
    journal.write_text(f"{json.dumps(head, separators=',:')}\n{json.dumps(cells)}\n")
    elsewhere = bench("--resume", folder="b")
    assert (elsewhere.returncode, f"{moved} has changed" in elsewhere.stdout) == (1, True)
