"""Attention backends under exported models, and under libtorch's fused layers."""

import hashlib
import importlib.metadata
import inspect
import json
import re
import shlex
import subprocess
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from support.processes import wait_for
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

QUICK = ("--device", "cpu", "--threads", 1, "--rounds", 2)
KERNELS = ["native", "math", "flash", "flash_varlen"]


class FirstOutput(nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, *inputs):
        return self.model(*inputs, **self.options)[0]


def tiny_model(name):
    """The model and its inputs. Its weights are large enough for attention to matter."""
    from diffusers import FluxTransformer2DModel
    from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.2}
    ids = torch.randint(32, (3, 8))
    if name == "bert":
        config = BertConfig(
            num_hidden_layers=2, num_attention_heads=2, max_position_embeddings=16, **sizes
        )
        mask = (torch.arange(8) < torch.tensor([[8], [5], [3]])).long()
        return FirstOutput(BertModel(config, add_pooling_layer=False)), (ids, mask)
    if name == "decoder":
        config = LlamaConfig(
            num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=2, **sizes
        )
        return FirstOutput(LlamaForCausalLM(config), use_cache=False), (ids,)
    flux = FluxTransformer2DModel(
        in_channels=4,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=8,
        num_attention_heads=2,
        joint_attention_dim=8,
        pooled_projection_dim=8,
        axes_dims_rope=(2, 2, 4),
    )
    states = (torch.randn(1, 6, 4), torch.randn(1, 3, 8), torch.randn(1, 8))
    places = (torch.randint(4, (6, 3)).float(), torch.zeros(3, 3))
    return FirstOutput(flux, return_dict=False), (*states, torch.tensor([0.002]), *places)


def export(name, folder):
    model, inputs = tiny_model(name)
    batch = {0: torch.export.Dim.DYNAMIC}
    with torch.no_grad():
        np.save(folder / "eager.npy", model.eval()(*inputs).numpy())
        program = torch.export.export(
            model, inputs, dynamic_shapes=((batch, batch),) if name == "bert" else None
        )
        torch._inductor.aoti_compile_and_package(
            program,
            package_path=str(folder / f"{name}.pt2"),
            inductor_configs={
                "aot_inductor.compile_wrapper_opt_level": "O0",
                "cpp.vec_isa_ok": False,
            },
        )
    for number, tensor in enumerate(inputs):
        np.save(folder / f"input{number}.npy", tensor.numpy())


class Exported:
    """A package with its inputs and its eager output. They are kept in the build folder."""

    def __init__(self, build, name):
        recipe = "".join(map(inspect.getsource, (FirstOutput, tiny_model, export)))
        recipe += str(list(map(importlib.metadata.version, ("torch", "diffusers", "transformers"))))
        folder = build / "exports" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"
        if not (folder / "done").exists():
            folder.mkdir(parents=True, exist_ok=True)
            export(name, folder)
            (folder / "done").touch()
        self.file = folder / f"{name}.pt2"
        self.inputs = [f"@{file}" for file in sorted(folder.glob("input*.npy"))]
        self.call = [f"--input={spec}" for spec in self.inputs]
        self.call.append(f"--expected=@{folder / 'eager.npy'}")


@pytest.fixture
def bert(build):
    return Exported(build, "bert")


@pytest.fixture
def module(measure):
    def run_module(file, backends, *flags, **options):
        arguments = (file, "--backends", ",".join(backends), *flags, *QUICK)
        results = measure("torchlap", "module", *arguments, **options)
        return {cell["backend"]: cell for cell in results["cells"]}

    return run_module


def statuses(cells):
    return [cell["status"] for cell in cells.values()]


@pytest.mark.reference
@pytest.mark.parametrize("name", ["bert", "decoder", "flux"])
def test_each_kernel_gives_the_eager_result(module, build, name):
    package = Exported(build, name)
    cells = module(package.file, KERNELS, *package.call)
    assert statuses(cells) == ["ok"] * 4
    assert [cell["kernel"] for cell in cells.values()] == ["flash", *KERNELS[1:]]
    assert 0 < cells["native"]["metrics"]["attention_share"]["value"] < 100


@pytest.mark.reference
def test_a_kernel_s_fault_or_reason_comes_through_the_package(module, build, bert):
    backends = ["native", "faulty::ignores_mask", "efficient", "faulty::throws"]
    library = build / "lib/libfaulty_kernels.so"
    cells = module(bert.file, backends, *bert.call, "--load", library, status=1)
    assert statuses(cells) == ["ok", "wrong", "skipped", "failed"]
    assert "attention call 1" in cells["faulty::ignores_mask"]["reason"]
    assert cells["efficient"]["reason"] == "needs a CUDA device"
    assert "this kernel always throws" in cells["faulty::throws"]["reason"]


@pytest.mark.reference
def test_a_swap_that_a_package_hides_names_the_operators_in_reach(module, build):
    package, swap = Exported(build, "decoder"), "aten::silu=example::silu"
    library = ("--load", build / "lib/libexample_silu_cpu.so")
    cells = module(package.file, ["default", swap], *package.call, *library, status=1)
    assert statuses(cells) == ["ok", "unused"]
    assert "that a swap can reach, are aten::" in cells[swap]["reason"]
    assert "aten::mm.out" not in cells[swap]["reason"]


@pytest.mark.reference
def test_a_package_s_calls_are_paired_and_captured(module, bert, tmp_path):
    flags = ("--pairing", "calls", "--capture-cases", "cases.txt")
    cells = module(bert.file, ["native", "math"], *bert.call, *flags)
    parts = cells["math"]["paired_calls"]["parts"]
    assert [part["part"] for part in parts] == ["attention", "after attention"]
    assert {"batch=3", "heads=2", "q=8", "dim=8"} <= set(
        (tmp_path / "cases.txt").read_text().split()
    )


def reading_log_sum_exp(source):
    buffer = re.search(rb"flash_attention_for_cpu\(.*&(\w+)_handle\)", source)[1]
    return source + b"\nread(" + buffer + b".data_ptr());\n"


@pytest.mark.reference
@pytest.mark.parametrize(
    ("rewrite", "reason"),
    [(reading_log_sum_exp, "the package reads"), (lambda _: b"\n", "so it may read")],
    ids=["read", "no source"],
)
def test_the_log_sum_exp_is_given_or_declined(module, bert, tmp_path, rewrite, reason):
    with zipfile.ZipFile(bert.file) as source, zipfile.ZipFile(tmp_path / "b.pt2", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, rewrite(data) if name.endswith(".wrapper.cpp") else data)
    cells = module("b.pt2", ["native", "math", "flash"], *bert.call)
    assert statuses(cells) == ["ok", "ok", "skipped"]
    assert f"{reason} attention's log-sum-exp, which flash" in cells["flash"]["reason"]


@pytest.mark.reference
def test_a_program_s_own_package_follows_its_scopes(run, bert):
    runs = json.loads(run("own_package", bert.file, *bert.inputs).stdout)
    for name in ("loaded before", "loaded inside"):
        assert runs[name]["calls"] == 2
        assert runs[name]["error"] < 1e-5
    for name in ("native", "after"):
        assert runs[name] == {"calls": 0, "error": 0}
    assert runs["another thread"]["calls"] == 0


@pytest.mark.reference
def test_the_manual_s_one_command_gives_verdicts_and_a_scaling_chart(
    measure, build, bert, tmp_path
):
    manual = (Path(__file__).resolve().parents[2] / "docs/reference/modules.md").read_text()
    command = re.search(r"^torchlap module bert\.pt2 (?:.*\\\n)+.*", manual, re.M)[0]
    (tmp_path / "bert.pt2").symlink_to(bert.file)
    (tmp_path / "libown_schemas.so").symlink_to(build / "lib/libown_schemas.so")
    words = shlex.split(command.replace("\\\n", " "))
    results = measure(*words, "--device", "cpu", "--threads", 1, "--rounds", 20)

    kernel = "own::flash_attn_func+layout=bshd"
    cells = results["cells"]
    assert sorted((cell["params"]["batch"], cell["backend"], cell["status"]) for cell in cells) == [
        (batch, backend, "ok") for batch in (1, 2, 4) for backend in ("native", kernel)
    ]
    assert all(cell["metrics"]["error"]["value"] < 1e-5 for cell in cells)
    assert [comparison["backend"] for comparison in results["comparisons"]] == [kernel] * 3
    for comparison in results["comparisons"]:
        assert comparison["verdict"] in {"faster", "slower", "same", "unresolved"}
        assert None not in comparison["interval"]
    chart = "".join(ElementTree.parse(tmp_path / "out/scaling.svg").getroot().itertext())
    assert "batch" in chart
    assert "own::flash" in chart


class Encoder(nn.Module):
    """Padding alone makes the batch nested, and a further mask keeps it dense."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)

    def forward(self, x: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        later = torch.ones(5, 5, dtype=torch.bool).triu(1)
        x = self.encoder(x, src_key_padding_mask=padding)
        return self.encoder(x, mask=later, src_key_padding_mask=padding)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_scripted_encoder_runs_on_each_kernel(module, tmp_path):
    model = Encoder().eval()
    inputs = (torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]))
    torch.jit.script(model).save(str(tmp_path / "encoder.pt"))
    with torch.no_grad():
        for name, tensor in zip(("x", "padding", "y"), (*inputs, model(*inputs)), strict=True):
            np.save(tmp_path / f"{name}.npy", tensor.numpy())
    call = ("--input=@x.npy", "--input=@padding.npy", "--expected=@y.npy", "--pairing", "calls")
    cells = module("encoder.pt", KERNELS, *call)
    assert statuses(cells) == ["ok"] * 4
    assert "native runs libtorch's fused layer" in " ".join(cells["math"]["warnings"])


@pytest.mark.reference
def test_a_stopped_run_leaves_no_unpacked_package(build, bert, tmp_path):
    command = [build / "bin/torchlap", "module", bert.file, *bert.call, "--device", "cpu"]
    with subprocess.Popen([*command, "--rounds", "1000000"], cwd=tmp_path) as parent:
        wait_for((tmp_path / "torchlap-results/module/results.json").exists)
        worker = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()[0]
        library = re.search(r"/\S+/data/aotinductor/\S+", Path(f"/proc/{worker}/maps").read_text())
        assert Path(library[0]).exists()
        parent.terminate()
    assert parent.returncode == 143
    assert not Path(library[0]).parents[3].exists()


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "inputs", "drawn"),
    [
        ("decoder", ["3x8xi64"], "input 1 is drawn from 0 to 15"),
        ("bert", ["3x8xi64"] * 2, "input 1 is drawn from 0 to 1; input 2 is drawn from 0 to 1"),
    ],
)
def test_a_package_s_tables_bound_the_ids_that_are_drawn(module, build, name, inputs, drawn):
    flags = [f"--input={spec}" for spec in inputs]
    cells = module(Exported(build, name).file, ["native", "math"], *flags)
    assert statuses(cells) == ["ok", "ok"]
    assert cells["math"]["notes"]["inputs"] == drawn
    assert cells["native"]["kernel_alone"]


class PartlyCompiled(nn.Module):
    def forward(self, x, y):
        x = nn.functional.scaled_dot_product_attention(x, x, x)
        return (x @ y.mT).softmax(-1) @ y


@pytest.fixture(scope="module")
def partly_compiled(tmp_path_factory):
    batch = {0: torch.export.Dim("batch")}
    inputs = (torch.randn(3, 2, 8, 16), torch.randn(3, 2, 8, 16))
    return torch._inductor.aoti_compile_and_package(
        torch.export.export(PartlyCompiled(), inputs, dynamic_shapes=(batch, batch)),
        package_path=str(tmp_path_factory.mktemp("partly") / "partly.pt2"),
        inductor_configs={"aot_inductor.compile_wrapper_opt_level": "O0", "cpp.vec_isa_ok": False},
    )


@pytest.mark.reference
def test_attention_in_a_package_s_own_code_leaves_no_share(module, partly_compiled):
    cells = module(partly_compiled, ["native", "flash"], *["--input=3x2x8x16xf32"] * 2)
    assert statuses(cells) == ["ok", "ok"]
    assert "attention_share" not in cells["native"]["metrics"]
    assert "kernel_alone" not in cells["native"]


@pytest.mark.reference
def test_dynamic_sizes_that_must_be_equal_are_compared(module, partly_compiled):
    inputs = ("--input=3x2x8x16xf32", "--input=4x2x8x16xf32")
    cell = module(partly_compiled, ["default"], *inputs, status=1)["default"]
    assert cell["status"] == "failed"
    assert "input 2 has a size of 4, which must equal an earlier size of 3" in cell["reason"]
