import re
import shutil

import pytest

CASES = [
    "dtype=fp16 batch=3 heads=4 group=2 q=5 kv=33 dim=33 causal=bottom_right window=9",
    "dtype=bf16 batch=2 heads=2 q=17 kv=17 scale=0.3 view=packed",
]


@pytest.fixture
def env(tmp_path):
    return {"HF_HUB_CACHE": str(tmp_path / "cache"), "TORCHLAP_HUB_FOLDER": ""}


@pytest.fixture
def listing(run, env):
    def line_of_flash_hub():
        out = run("torchlap", "backends", "--device", "cpu", "--dtype", "bf16", env=env).stdout
        return next(line for line in out.splitlines() if line.startswith("flash_hub"))

    return line_of_flash_hub


@pytest.fixture
def install(build, listing):
    """Puts the stand-in into a repository, as the build that torchlap asks for."""
    variant = re.search(r"no build for (\S+)", listing())[1]

    def install_in(repository, name):
        library = repository / "build" / variant / name
        library.parent.mkdir(parents=True)
        shutil.copy(build / "lib/libhub_flash.so", library)
        return library

    return install_in


def conform(run, env, suffix=""):
    for backend, layout in [("flash_hub", "bhsd"), ("flash_varlen_hub", "varlen")]:
        cases = [word for case in CASES for word in ("--case", f"layout={layout} {case}")]
        done = run(
            "torchlap",
            "conform",
            "--device",
            "cpu",
            "--backends",
            backend + suffix,
            *cases,
            env=env,
        )
        assert "2 passed, 0 failed, 0 skipped" in done.stdout


def test_without_a_build_the_reason_is_the_command_that_fetches_one(listing):
    fetch = "hf download kernels-community/flash-attn2 --repo-type kernel --revision v3 --include"
    assert fetch in listing()


def test_flash_attention_2_loads_from_the_cache(run, env, install, tmp_path):
    repository = tmp_path / "cache/kernels--kernels-community--flash-attn2"
    library = install(repository / "snapshots/abc", "_flash_attn2_0a1b2c3.abi3.so")
    library.symlink_to(library.rename(repository / "blob"))
    conform(run, env)


def test_flash_attention_3_loads_from_a_folder_in_the_older_layout(run, env, install, tmp_path):
    install(tmp_path / "fa3", "flash_attn3/_flash_attn3_0a1b2c3.abi3.so")
    conform(run, env, "+hub_folder=fa3")


@pytest.mark.parametrize(
    ("version", "block_size", "gathers"), [(2, 256, False), (2, 16, True), (3, 16, False)]
)
def test_batching_passes_its_block_table(run, env, install, tmp_path, version, block_size, gathers):
    install(tmp_path / "fa", f"_flash_attn{version}_0a1b2c3.abi3.so")
    serving = "batching --device cpu --dtype bf16 --samples 2 --prompt-length 8 --max-new-tokens 2"
    flags = f"--rounds 1 --backends flash_varlen_hub+hub_folder=fa --block-size {block_size}"
    env["HUB_FLASH_NEEDS_TABLE"] = "1"
    done = run("torchlap", *serving.split(), *flags.split(), env=env, status=int(gathers))
    assert ("there is no block table" in done.stdout) == gathers


def test_a_cut_off_download_is_named(env, install, listing, tmp_path):
    install(tmp_path / "bad", "_flash.abi3.so").write_bytes(b"version https://git-lfs")
    env["TORCHLAP_HUB_FOLDER"] = "bad"
    assert "does not load" in listing()
    env["TORCHLAP_HUB_FOLDER"] = "nowhere"
    assert "'nowhere' does not exist" in listing()


def test_resume_refuses_another_version_of_the_kernel(run, env, install, tmp_path):
    (tmp_path / "cases.txt").write_text("attention dtype=bf16 batch=1 heads=2 q=4 kv=4 dim=8\n")
    sweep = "kernels --input-file cases.txt --backends flash_hub+hub_folder=fa --rounds 1"
    first = install(tmp_path / "fa", "_flash_attn2_0a1b2c3.abi3.so")
    run("torchlap", *sweep.split(), "--device", "cpu", env=env)
    second = first.rename(first.with_name("_flash_attn2_ffffff0.abi3.so"))
    second.write_bytes(second.read_bytes() + b"newer")
    said = run("torchlap", *sweep.split(), "--device", "cpu", "--resume", env=env, status=2).stderr
    assert "code.hub.flash_hub+hub_folder=fa is 'digest" in said
