import collections
import contextlib
import dataclasses
import gc
import json
import signal
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from PIL import Image
from support.studies import X, attend, measure, statuses, study_of

import torchlap
from torchlap._outputs import require_timed_device

pytestmark = pytest.mark.reference


def test_a_study_with_stages_counters_and_an_axis():
    def run(workload, lap):
        with lap.stage("outer"), lap.stage("inner"):
            lap.count("rows", workload.params["rows"] * len(workload.prompts))
            time.sleep(0.002)
        lap.record("loss", 0.25, better="lower")
        lap.note("why", "because")
        return attend()

    study = study_of(run, "native", "math").workload("w", ["a", "b"]).axis("rows", [1, 3])
    results = study.fact("model", "toy").run()
    assert results.exit_status() == 0
    assert [cell.metrics["rows"] for cell in results.cells] == [2, 2, 6, 6]
    cell = results.cells[0]
    assert (
        cell.metrics["median_time"] >= cell.stages["outer"] >= cell.stages["outer/inner"] >= 0.002
    )
    assert (cell.metrics["loss"], cell.notes["why"]) == (0.25, "because")
    assert results.comparison(cell.workload, "math").baseline == "native"
    assert json.loads(results.to_json())["identity"]["model"] == "toy"


def test_a_batch_makes_as_many_calls_as_it_is_divided_by():
    def spin(_workload):
        end = time.perf_counter() + 20e-6
        while time.perf_counter() < end:
            pass

    assert min(measure(spin, rounds=20).cells[0].samples_s) >= 20e-6


def test_outputs_are_converted_outside_the_timing():
    class Slow(dict):
        def items(self):
            time.sleep(0.05)
            return super().items()

    assert min(measure(lambda _: Slow(x=X), rounds=2).cells[0].samples_s) < 0.05


def test_the_generator_starts_from_the_seed_in_every_run():
    drawn = set()
    measure(lambda _, lap: drawn.add(torch.rand(1, generator=lap.generator).item()), seed=5)
    assert drawn == {torch.rand(1, generator=torch.Generator().manual_seed(5)).item()}


def test_text_takes_the_type_of_the_workloads_value_and_prompts_are_fresh():
    seen = set()

    def run(workload):
        params = workload.params
        seen.add((params["cache"], params["label"], params.get("tile", 8), workload.prompts.pop()))

    study = study_of(run, "default", "cache=off+label=12+tile=16", "tyle=4")
    results = study.workload("w", ["a"], {"cache": True, "label": "7"}).run()
    assert seen == {(True, "7", 8, "a"), (False, "12", 16, "a")}
    assert statuses(results) == ["ok", "ok", "unused"]


@pytest.mark.parametrize(("text", "default"), [("off", "False"), ("0", "0"), ("0.5", "0.0")])
def test_text_of_no_known_type_is_not_left_to_be_true(text, default):
    seen = set()
    results = measure(lambda w: seen.add(w.params.get("cache")), "cache=paged", f"cache={text}")
    assert (statuses(results), seen) == (["ok", "failed"], {"paged"})
    assert f'params.get("cache", {default})' in results.cells[1].reason


def test_a_parameter_may_be_a_number_here_and_text_there():
    seen = set()
    study = study_of(lambda w: seen.add(w.params["tile"])).axis("tile", [16, "auto", "32"])
    assert (study.run().exit_status(), seen) == (0, {16, "auto", "32"})


@dataclasses.dataclass
class Holder:
    field: object


Pair = collections.namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda n: torch.full((2,), n), "output"),
        (lambda n: {"a": [X, (None, X + n)]}, "a.1.1"),
        (lambda n: Holder(Pair(X, n / 2)), "field.second"),
        (lambda n: [[1, 2], [n]], "output.1"),
        (lambda n: [50_000 + n, 0.5], "output.0"),
        (lambda n: (1e6, n / 2), "output.1"),
        (lambda n: [0.5, n / 2], "output"),
        (lambda n: ["same", f"text {n}"], "output.1"),
        (lambda n: np.arange(4.0)[::-1] * n, "output"),
        (lambda n: np.array(["a", str(n)]), "output.1"),
        (lambda n: np.float32(n), "output"),
        (lambda n: {"images": [Image.new("RGB", (8, 8), (50 * n, 0, 0))]}, "images"),
    ],
)
def test_each_kind_of_output_is_checked(make, name):
    results = measure(lambda w: make(w.params.get("n", 1)), "default", "n=1", "n=2")
    assert statuses(results) == ["ok", "ok", "wrong"]
    assert f"'{name}'" in results.cells[2].reason


@pytest.mark.parametrize(
    "wrap", [lambda image: image, lambda image: {"frames": [[image], [image.resize((9, 9))]]}]
)
def test_pixels_may_round_to_the_next_level(wrap):
    def draw(workload):
        return wrap(Image.new("L", (8, 8), workload.params.get("grey", 100)))

    assert statuses(measure(draw, "default", "grey=101", "grey=102")) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize("buffer", [torch.zeros(3), np.zeros(3)])
def test_a_buffer_that_every_backend_writes_is_not_compared_with_itself(buffer):
    def run(workload):
        buffer[:] = workload.params.get("n", 1)
        return buffer

    assert statuses(measure(run, "default", "n=2")) == ["ok", "wrong"]


def test_an_output_that_changes_in_timed_runs_is_wrong():
    calls = iter(range(10**9))
    (cell,) = measure(lambda _: X * (next(calls) < 3)).cells
    assert (cell.status, "in a timed run" in cell.reason) == ("wrong", True)


def lazy(_workload):
    yield attend()


async def later(_workload):
    return attend()


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lazy, "after the timing"),
        (later, "after the timing"),
        (lambda _: {"a": map(abs, [1])}, "'a' is a map, whose work"),
        (lambda _: [object()], "'output.0' is a object, which cannot be checked"),
        (lambda _: {"a.b": X, "a": {"b": X}}, "two outputs are named 'a.b'"),
    ],
)
def test_what_cannot_be_checked_fails_even_unchecked(run, words):
    (cell,) = measure(run, check=False).cells
    assert cell.status == "failed"
    assert words in cell.reason


@pytest.mark.parametrize("error", [ValueError("bad \udcff"), SystemExit(0), StopIteration()])
def test_an_exception_fails_one_cell_and_keeps_its_traceback(error):
    def brittle(workload):
        if workload.params.get("breaks", False):
            raise error
        return X

    results = measure(brittle, "default", "breaks=on", "breaks=off")
    assert (statuses(results), results.exit_status()) == (["ok", "failed", "ok"], 1)
    assert results.cells[1].reason.startswith(type(error).__name__)
    assert "in brittle" in results.cells[1].reason


class OnSecondGpu(torch.Tensor):
    device = torch.device("cuda:1")


def test_work_on_a_device_that_is_not_timed_is_refused():
    output = X.as_subclass(OnSecondGpu)
    (cell,) = measure(lambda _: output).cells
    assert (cell.status, 'device="cuda:1"' in cell.reason) == ("failed", True)
    require_timed_device({"a": output, "b": X}, torch.device("cuda:1"))
    with pytest.raises(torchlap.InputError, match="times cuda:0"):
        require_timed_device({"a": output}, torch.device("cuda:0"))


def test_not_implemented_skips_a_cell():
    def run(workload):
        if workload.params.get("fancy", False):
            raise NotImplementedError("nothing fancy")

    cell = measure(run, "default", "fancy=on").cells[1]
    assert (cell.status, cell.reason) == ("skipped", "nothing fancy")


def test_a_pipeline_class_shares_resets_and_checks():
    made, states = [], set()

    class Step(torchlap.Trial):
        def __init__(self, cell):
            self.input = cell.shared("input", lambda: made.append(cell.backend) or X.clone())
            self.offset = cell.workload.params.get("offset", 0.0)

        def reset(self):
            self.runs = 0

        def run(self, lap):
            self.runs += 1
            states.add(self.runs)
            return self.input + self.offset

        def check(self, context):
            torch.testing.assert_close(context.outputs, context.baseline, atol=0.5, rtol=0)

    class Model(torchlap.Pipeline):
        def load(self, context):
            made.append((context.dtype, [workload.name for workload in context.workloads]))

        def bind(self, cell):
            return Step(cell)

    results = measure(Model(), "default", "offset=0.25", "offset=1")
    assert statuses(results) == ["ok", "ok", "wrong"]
    assert made == [(torch.float32, ["default"]), "default"]
    assert states == {1}


@pytest.mark.parametrize(
    ("answer", "status"),
    [(None, "ok"), (True, "ok"), (False, "wrong"), ("no", "wrong"), (torch.tensor(0), "failed")],
)
def test_the_answers_of_a_check(answer, status):
    assert statuses(study_of(attend).check(lambda _: answer).run()) == [status]


def test_an_empty_reason_is_explained():
    assert "empty text" in study_of(attend).check(lambda _: "").run().cells[0].reason


def test_a_second_copy_for_another_dtype():
    copies = {torch.bfloat16: X.bfloat16()}
    study = study_of(attend, "default", "dtype=bf16")
    assert statuses(study.run()) == ["ok", "unused"]
    study.pipeline_for_dtype(lambda dtype: lambda _: attend(x=copies[dtype]))
    assert statuses(study.run()) == ["ok", "ok"]


def test_a_lap_cannot_be_used_later_or_elsewhere():
    kept, refusals = [], []

    def elsewhere(lap):
        with pytest.raises(torchlap.Error) as refusal:
            lap.count("n", 1)
        refusals.append(str(refusal.value))

    def run(_workload, lap):
        kept.append(lap)
        lap.stage("left open").__enter__()
        thread = threading.Thread(target=elsewhere, args=(lap,))
        thread.start()
        thread.join()

    assert list(measure(run).cells[0].stages) == ["left open"]
    assert "only on the thread" in refusals[0]
    with pytest.raises(torchlap.Error, match="only during the run"):
        kept[0].count("n", 1)


@pytest.mark.parametrize("where", ["pipeline", "kernel"])
def test_ctrl_c_stops_the_study_and_leaves_its_cells_pending(where):
    def interrupted(q, k, v):
        signal.raise_signal(signal.SIGINT)

    def run(workload):
        if workload.name == "second" and where == "pipeline":
            signal.raise_signal(signal.SIGINT)
        with contextlib.suppress(RuntimeError):
            return attend()

    reported = []
    study = study_of(run, "native" if where == "pipeline" else torchlap.kernel(interrupted))
    with pytest.raises(KeyboardInterrupt):
        study.workload("first").workload("second").reporter(reported.append).run()
    assert statuses(reported[0])[1] == "pending"
    assert not reported[0].complete
    assert statuses(measure(attend)) == ["ok"]


def test_another_thread_runs_and_can_stop_a_study_that_is_idle():
    stop, started = torchlap.StopSource(), threading.Event()

    def stop_later():
        started.wait()
        time.sleep(0.5)
        stop.request_stop()

    thread = threading.Thread(target=stop_later)
    thread.start()
    study = study_of(lambda _: started.set(), delay=100, stop=stop)
    assert statuses(study.workload("first").workload("second").run())[1] == "pending"
    thread.join()


def test_a_model_that_refers_to_its_study_is_freed():
    class Owner:
        def run(self, _workload):
            return X

    owner = Owner()
    owner.study = study_of(owner.run)
    results, watched = owner.study.run(), weakref.ref(owner)
    del owner
    gc.collect()
    assert (watched(), results.exit_status()) == (None, 0)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: torchlap.Study("s", budgett=1), "no option 'budgett'"),
        (lambda: torchlap.Study("s", rounds="many"), "rounds cannot be 'many'"),
        (lambda: torchlap.Study("s", timer="sundial"), "one of host, event, graph"),
        (lambda: torchlap.Study("s", dtype=torch.int8), "not a dtype"),
        (lambda: torchlap.Study("s").run(), "has no pipeline"),
        (lambda: torchlap.Study("s").pipeline(3), "a function or a Pipeline"),
        (lambda: torchlap.Study("s", "cpu"), "options are keywords"),
        (lambda: torchlap.Study("s").pipeline(lambda: X), r"takes \(workload\) or"),
        (lambda: torchlap.Study("s").pipeline(lambda w, *, lap: X), r"not \(w, \*, lap\)"),
        (lambda: torchlap.Study("s").backends("native"), "must be a list"),
        (lambda: torchlap.Study("s").backends([attend]), "torchlap.kernel makes one"),
        (lambda: torchlap.Study("s").workload("w", "a cat"), "must be a list"),
        (lambda: torchlap.Study("s").workload("w", [], {"n": None}), "'n' is None"),
        (lambda: torchlap.Backend("flash", torch.no_grad), "name of a built-in"),
        (lambda: measure(attend, torchlap.Backend("a"), torchlap.Backend("a")), "two backends"),
        (lambda: measure(attend, "flsh"), "unknown backend 'flsh'"),
    ],
)
def test_misuse_is_named(misuse, words):
    with pytest.raises(torchlap.InputError, match=words):
        misuse()


def test_every_typed_option_is_known(tmp_path):
    values = {"device": torch.device("cpu"), "dtype": "fp32", "stream": torch.Stream("cpu")}
    values |= {"timer": "host", "cache": "warm", "pairing": "runs", "require": ["math"]}
    values |= {"stop": torchlap.StopSource(), "capture_cases": tmp_path / "cases.txt"}
    values |= {"trace_folder": tmp_path, "call_folder": tmp_path, "console": False}
    values |= {"min_warm_up": 0.01, "delay": 0, "quality": "measure"}
    options = dict.fromkeys(torchlap._options.StudyOptions.__annotations__, 1) | values
    assert statuses(measure(attend, "math", **options)) == ["ok"]
    assert "heads=2" in (tmp_path / "cases.txt").read_text()
    assert list(tmp_path.glob("*.safetensors"))
