"""Where the time goes, and why backends differ. Costs are far larger than any noise."""

import json
import sys
import threading
import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import torchlap

X = torch.randn(256, 32)


class Waits(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x


def blocks():
    torch.manual_seed(0)
    parts = (OrderedDict(linear=nn.Linear(32, 32), waits=Waits(0)) for _ in range(6))
    return nn.Sequential(*map(nn.Sequential, parts)).eval()


def measure(run, *backends, **options):
    study = torchlap.Study("why", **{"rounds": 2, "console": False} | options)
    study.pipeline(torch.no_grad()(lambda workload: run()))
    return study.backends(["default", *backends]).workload("one").run()


def test_like_layers_share_a_row_unless_one_stands_out():
    model = blocks()
    model[4][1].seconds = 0.05
    results = measure(lambda: model(X))
    rows = {row["layer"]: row for row in results.cells[0].breakdown}
    assert next(iter(rows)) == "4.waits"
    # The linear layer that runs cold after the wait may stand out too.
    assert sum(row["calls"] for name, row in rows.items() if name.endswith(".linear")) == 6
    assert rows["*.linear"]["kind"] == "linear layers"
    assert "aten::addmm" in [one["name"] for one in rows["*.linear"]["operators"]]
    assert "(in no layer)" in rows
    assert sum(row["share"] for row in rows.values()) == pytest.approx(1)
    assert "4.waits takes" in repr(results)


def test_the_time_to_begin_watching_is_in_no_row(monkeypatch):
    begin = torchlap._layers._timing_call
    monkeypatch.setattr(torchlap._layers, "_timing_call", lambda *a: time.sleep(0.05) or begin(*a))
    model = nn.Sequential(nn.Identity(), Waits(0.02))
    assert measure(lambda: model(X)).cells[0].breakdown[0]["layer"] == "1"


def other_threads_share(results):
    operators = (one for row in results.cells[0].breakdown for one in row.get("operators", []))
    return sum(one["share"] for one in operators if one["name"] == "(while other threads work)")


@pytest.mark.parametrize(("size", "products"), [(128, 2000), (1536, 1)])
def test_work_on_another_thread_is_shown_as_such(size, products):
    matrix = torch.randn(size, size)

    def run():
        work = pool.submit(lambda: [matrix @ matrix for _ in range(products)][-1])
        return X[:1].sin(), work.result()

    with ThreadPoolExecutor(1) as pool:
        results = measure(run)
    assert other_threads_share(results) > 0.5
    assert "only other threads run operators" in repr(results)


def test_waiting_for_work_that_the_run_before_set_going_is_shown_as_such():
    matrix, began = torch.randn(1536, 1536), threading.Event()

    def prefetch():
        began.set()
        return torch.mm(matrix, matrix)

    def run():
        batch = ahead.pop().result()
        began.clear()
        ahead.append(pool.submit(prefetch))
        began.wait()
        time.sleep(0.001)
        return batch[:1].sin()

    with ThreadPoolExecutor(1) as pool:
        ahead = [pool.submit(prefetch)]
        assert other_threads_share(measure(run)) > 0.5


def test_a_little_work_on_another_thread_takes_nothing_from_a_layer():
    model = nn.Sequential(nn.Identity(), Waits(0.2))

    def run():
        work = pool.submit(lambda: [(time.sleep(0.03), X[:1].sin())[1] for _ in range(6)])
        return model(X), work.result()

    with ThreadPoolExecutor(1) as pool:
        results = measure(run)
    assert other_threads_share(results) < 0.05
    assert "1 takes" in repr(results)


def test_what_an_operators_own_workers_do_is_part_of_it():
    images, weight = torch.randn(8, 3, 64, 64).double(), torch.randn(4, 3, 3, 3).double()
    results = measure(lambda: torch.conv2d(images, weight), threads=2)
    assert results.cells[0].breakdown[0]["kind"] == "convolutions"
    assert other_threads_share(results) == 0


def test_a_scripted_model_goes_by_operator_and_shape():
    model = torch.jit.trace(nn.Sequential(nn.Linear(32, 8), nn.Tanh()), X)
    rows = {row["layer"]: row["calls"] for row in measure(lambda: model(X)).cells[0].breakdown}
    assert rows["aten::linear [256x32] [8x32]"] == rows["aten::tanh [256x8]"] == 1


def test_compiled_code_is_one_row_and_is_not_compiled_again():
    model, graphs = blocks(), []
    plain = torchlap.compiled(model[2], backend=lambda graph, _: graphs.append(graph) or graph)
    model[2][1].forward = lambda x: x
    cell = measure(lambda: model(X), plain, explain=True).cells[1]
    names = [one["name"] for row in cell.breakdown for one in row["operators"]]
    assert names.count("compiled code") == len(graphs) == 1


def test_a_difference_is_named_with_its_layer_and_operator(tmp_path):
    model, large = blocks(), torch.randn(700, 700)

    def wasteful(self, x):
        large.sort()
        return x

    slow = torchlap.swap("3.waits", wasteful, model=model)
    results = measure(lambda: model(X), slow, explain=True, rounds=9)
    first = results.comparisons[0].differences[0]
    assert first["layer"] == "3.waits"
    assert 0 < first["interval"][0] < first["extra"] < first["interval"][1]
    assert (first["operators"][0]["name"], first["operators"][0]["only_in"]) == (
        "aten::sort",
        "backend",
    )
    assert "wasteful is slower because of aten::sort in " in repr(results)
    results.write(tmp_path)
    assert torchlap.read_results(tmp_path / "results.json").to_json() == results.to_json()
    page = (tmp_path / "report.html").read_text()
    assert page.index("<h2>Why") < page.index("<h2>Where the time") < page.index("<h2>Verdicts")
    assert "<script" not in page


def test_names_stay_text_in_the_page(tmp_path):
    model = nn.Sequential()
    for name in ('"><b>', "<script>", "plain"):
        model.add_module(name, Waits(0.002))
    measure(lambda: model(X)).write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert 'title="&quot;&gt;&lt;b&gt;' in page


def test_trackers_get_the_cells_that_are_ok(tmp_path):
    model = blocks()
    wrong = torchlap.swap(Waits, lambda self, x: -x, "wrong")
    results = measure(lambda: model(X), wrong)
    results.write(tmp_path)
    results.write(tmp_path)
    (only,) = json.loads((tmp_path / "benchmark.json").read_text())["benchmarks"]
    assert (only["name"], only["time_unit"]) == ("one/default", "ns")
    assert only["real_time"] == pytest.approx(1e9 * results.cells[0].metrics["median_time"])
    assert results.cells[0].packages["torch"] == torch.__version__
    (tmp_path / "benchmark.json").write_text('{"mine": true}')
    with pytest.raises(torchlap.InputError, match=r"benchmark\.json would be replaced"):
        results.write(tmp_path)


def test_layers_that_one_side_does_not_call_are_no_cause():
    model = blocks()
    results = measure(lambda: model(X), torchlap.compiled(model[1], backend="eager"), explain=True)
    assert not [row for row in results.comparisons[0].differences if row["layer"].startswith("1.")]


def test_one_small_product_does_not_name_a_long_wait():
    model = blocks()
    cell = measure(lambda: (time.sleep(0.05), X @ X.T, model(X))[2]).cells[0]
    assert (cell.breakdown[0]["layer"], cell.breakdown[0]["kind"]) == ("(in no layer)", "")


def test_a_stage_that_runs_no_operator_has_its_time():
    model = blocks()

    def run(_, lap):
        with lap.stage("tokenize"):
            time.sleep(0.05)
        return model(X).detach()

    rows = torchlap.Study("why", rounds=2, console=False).pipeline(run).run().cells[0].breakdown
    assert rows[0]["layer"] == "(in the stage tokenize)"


BUILD = """#!{python}
import time, torch, torchlap

class Waits(torch.nn.Module):
    def forward(self, x):
        time.sleep({seconds})
        return x

def make_study(options):
    model = torch.nn.Sequential(torch.nn.Tanh(), Waits(), torch.nn.Tanh())
    return torchlap.Study("gate", options).pipeline(lambda _: model(torch.ones(9)))

torchlap.main(make_study)
"""


def test_a_slower_build_explains_itself(run, tmp_path):
    for name, seconds in (("old", 0.005), ("new", 0.025)):
        (tmp_path / name).write_text(BUILD.format(python=sys.executable, seconds=seconds))
        (tmp_path / name).chmod(0o755)
    flags = ["--device", "cpu", "--rounds", 12]
    done = run("torchlap", "compare", "--run", "./old", "./new", "--", *flags, status=1)
    assert "The new build is slower because of 1: +" in done.stdout
