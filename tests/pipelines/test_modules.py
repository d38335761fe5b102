import json
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Block(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.linear = nn.Linear(4, 4)
        # AOTInductor compiles so small a weight into the code, where no file can replace it.
        nn.init.constant_(self.linear.bias, 0.25)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.linear(x)
        return nn.functional.scaled_dot_product_attention(x, x, x)

    @torch.jit.export
    def add(self, x: torch.Tensor, amount: int) -> torch.Tensor:
        return x + amount


def save_weights(module, path):
    header, data = {}, b""
    for name, weight in module.state_dict().items():
        offsets = [len(data), len(data) + weight.nbytes]
        header[name] = {"dtype": "F32", "shape": list(weight.shape), "data_offsets": offsets}
        data += weight.numpy().tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.fixture
def files(tmp_path):
    """Two TorchScript files with different weights, and the second's weights, input and output."""
    for name, seed in (("a.pt", 0), ("b.pt", 1)):
        torch.jit.script(Block(seed)).save(str(tmp_path / name))
    save_weights(Block(1), tmp_path / "b.safetensors")
    x = torch.randn(3, 2, 5, 4)
    np.save(tmp_path / "x.npy", np.asfortranarray(x.numpy()))
    np.save(tmp_path / "y.npy", Block(1)(x).detach().numpy())
    return tmp_path


@pytest.fixture
def module(measure, files):
    def run_module(*arguments, **options):
        flags = ("--device", "cpu", "--threads", 1, "--benchmark_repetitions=2")
        return measure("torchlap", "module", *arguments, *flags, **options)

    return run_module


@pytest.fixture
def refusal(run, files):
    return lambda *arguments: (
        run("torchlap", "module", *arguments, "--device", "cpu", status=2).stderr
    )


def statuses(results):
    return {cell["backend"]: cell["status"] for cell in results["cells"]}


def test_files_are_compared_as_backends(module):
    results = module(
        "a.pt", "b.pt", "a.pt", "--input=3x2x5x4xf32", "--benchmark_min_warmup_time=0.01", status=1
    )
    assert statuses(results) == {"a.pt": "ok", "b.pt": "wrong", "a.pt#3": "ok"}
    assert [(c["baseline"], c["backend"]) for c in results["comparisons"]] == [("a.pt", "a.pt#3")]
    cell = results["cells"][0]
    assert len(cell["samples_s"]) == 2
    assert cell["metrics"]["weight_bytes"]["value"] == (16 + 4) * 4


def test_parameters_replace_a_script_s_weights(module):
    call = (
        "--input=@x.npy",
        "--expected",
        "@y.npy",
        "a.pt",
    )  # a flag takes one value, not the file
    assert statuses(module(*call, status=1)) == {"a.pt": "wrong"}
    results = module(*call, "--parameters", "b.safetensors", "--backends", "math,flash")
    assert statuses(results) == {"math": "ok", "flash": "ok"}


def test_a_module_is_labelled_with_its_own_dtype(module, files):
    asked = module("a.pt", "--input=3x2x5x4xf32", "--dtype", "bf16", "--isolate", "none")
    assert asked["environment"]["dtype"] == "fp32"
    assert asked["warnings"] == ["--dtype bf16 had no effect: the cells ran in fp32"]
    torch.jit.script(Block(0).bfloat16()).save(str(files / "half.pt"))
    plain = module("half.pt", "--input=3x2x5x4xbf16", "--isolate", "none")
    assert (plain["environment"]["dtype"], plain["warnings"]) == ("bf16", [])


def test_a_script_runs_without_gradients_unless_asked(module):
    results = module("a.pt", "--input=@x.npy", "--backends", "default,gradients=on")
    assert ["gradients" in cell["identity"] for cell in results["cells"]] == [False, True]
    assert results["warnings"][0].startswith("the outputs of gradients=on require gradients")


def test_resume_refuses_a_replaced_module_or_input(module, refusal, files):
    call = ["a.pt", "--input=@x.npy", "--isolate", "none"]
    module(*call)
    (files / "b.pt").replace(files / "a.pt")
    (files / "y.npy").replace(files / "x.npy")
    said = refusal(*call, "--threads", 1, "--out", "out", "--resume")
    assert "code.a.pt is 'digest" in said
    assert "code.a.pt.tensors is 'digest" in said


def test_a_script_that_rejects_a_shape_says_why(module):
    reason = module("a.pt", "--input=2x3xf32", status=1)["cells"][0]["reason"]
    assert "[2x3xf32]: mat1 and mat2 shapes cannot be multiplied" in reason


def test_bad_scripts_and_calls_are_refused(refusal, files):
    (files / "cut.pt").write_bytes((files / "a.pt").read_bytes()[:1000])
    torch.save(Block(0).state_dict(), files / "state.pt")
    assert "cut.pt: the file is truncated" in refusal("cut.pt")
    assert "written by torch.save" in refusal("state.pt")
    assert "not an AOTInductor package or a TorchScript file" in refusal("x.npy")
    assert "no function 'sub'" in refusal("a.pt", "--function", "sub")
    assert "number of inputs is 0, but the module takes 1" in refusal("a.pt")
    assert "input 2 is f32, but the module takes int" in refusal(
        "a.pt", "--function=add", "--input=f32", "--input=f32=1"
    )
    assert "b.pt" in refusal("a.pt", "b.pt", "--input=@x.npy", "--backends", "math,flash")


def test_a_suite_chains_its_modules(measure, files):
    add = {"file": "a.pt", "function": "add", "inputs": ["2xf32=1", "i64=2"]}
    step = {"module": "add", "inputs": ["x", "i"], "outputs": ["x"]}
    suite = {
        "format": 1,
        "modules": [
            {"name": "add", **add, "expected": ["2xf32=3"], "devices": ["CPU"]},
            {"name": "elsewhere", "file": "absent.pt2", "devices": ["cuda"]},
        ],
        "pipelines": [
            {
                "name": "sum",
                "inputs": {"x": "2xf32=0 100", "i": "i64"},
                "steps": [{**step, "repeat": 4, "counter": "i"}, step],
                "expected": ["2xf32=9 109"],
            },
            {"name": "unreached", "steps": [{"module": "elsewhere"}]},
        ],
    }
    (files / "suite.json").write_text(json.dumps(suite), encoding="utf-16")
    cells = measure("torchlap", "suite", "suite.json", "--device", "cpu", "--rounds", 1)["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "skipped", "ok", "skipped"]
    assert "limited to the devices [cuda]" in cells[3]["reason"]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Two functions with a dynamic batch, a transposed input, and their weights outside."""
    from torch.export.pt2_archive._package import package_pt2

    x = torch.randn(3, 5, 2, 4).transpose(1, 2)
    program = torch.export.export(
        Block(0), (x,), dynamic_shapes=({0: torch.export.Dim("batch", max=8)},)
    )
    settings = {
        "aot_inductor.package": True,
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "cpp.vec_isa_ok": False,
    }
    with torch.no_grad():
        compiled = torch._inductor.aot_compile(program.module(), (x,), options=settings)
    path = tmp_path_factory.mktemp("package") / "block.pt2"
    package_pt2(str(path), aoti_files={"first": compiled, "second": compiled})
    return path


CALL = ("--function=second", "--parameters=b.safetensors")


@pytest.mark.reference
def test_a_package_runs_with_weights_from_a_file(module, package):
    results = module(
        package,
        *CALL,
        "--input=@x.npy",
        "--expected=@y.npy",
        "--backends",
        "default,math",
    )
    assert statuses(results) == {"default": "ok", "math": "ok"}
    timed = results["cells"][0]
    assert timed["notes"]["dispatch"] == "compiled kernel calls"
    assert timed["metrics"]["weight_bytes"]["value"] == 16 * 4
    assert any("such as 'linear.bias'" in warning for warning in timed["warnings"])
    assert timed["metrics"]["dispatch_count"]["value"] == 4  # copy, product, bias, attention
    assert timed["metrics"]["code_bytes"]["value"] == package.stat().st_size


@pytest.mark.reference
def test_bad_packages_and_calls_are_refused(refusal, package, files):
    takes = "the package takes [2..8]x2x5x4xf32"
    assert "number of inputs is 2, but the package takes 1" in refusal(
        package, *CALL, "--input=@x.npy", "--input=f32"
    )
    for shape in ("9x2x5x4", "3x2x5x5", "3x2x5"):
        assert f"wrong shape: it is {shape}xf32, but {takes}" in refusal(
            package, *CALL, f"--input={shape}xf32"
        )
    assert f"wrong dtype: it is 3x2x5x4xf16, but {takes}" in refusal(
        package, *CALL, "--input=3x2x5x4xf16"
    )
    assert "choose one of first, second" in refusal(package)
    assert "weights are kept outside" in refusal(package, "--function=first")
    save_weights(nn.ModuleDict({"linear": nn.Linear(4, 3)}), files / "b.safetensors")
    assert "'linear.weight' is 3x4xf32, but the module takes 4x4xf32" in refusal(package, *CALL)

    (files / "cut.pt2").write_bytes(package.read_bytes()[:-5000])
    assert "cut.pt2: the file is truncated" in refusal("cut.pt2")
    with zipfile.ZipFile(package) as source, zipfile.ZipFile(files / "gpu.pt2", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(
                name, data.replace(b'"cpu"', b'"cuda"') if name.endswith(".json") else data
            )
    assert "built for the device cuda, and this run is on cpu" in refusal("gpu.pt2", *CALL)
