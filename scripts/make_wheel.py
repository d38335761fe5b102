"""Builds a wheel for the torch that is installed, with every library that it needs inside.

`./dev wheel` runs this in a conda prefix, whose libraries it packs.
"""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PREFIX = Path(sys.prefix)
# torch has loaded these already, and a process must have only one of each.
SHARED_WITH_TORCH = ("libstdc++.", "libgcc_s.", "libgomp.")
# GCC 12's libstdc++ first came in systems with this glibc, such as Ubuntu 22.04.
PLATFORM = f"manylinux_2_35_{platform.machine()}"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_by(binary: Path) -> list[str]:
    return run("patchelf", "--print-needed", binary).split()


def require_platform(binary: Path) -> None:
    """A newer build of one of conda's libraries may need more of libstdc++ than PLATFORM has."""
    for name, last in re.findall(r"(GLIBCXX_3.4|CXXABI_1.3).(\d+)", run("readelf", "-V", binary)):
        if int(last) > {"GLIBCXX_3.4": 30, "CXXABI_1.3": 13}[name]:
            sys.exit(f"{binary.name} needs {name}.{last}, which {PLATFORM} lacks")


def without_prefix(library: bytes) -> bytes:
    """Makes the paths in a library those of the system, so that Fontconfig finds /etc/fonts."""
    prefix = bytes(PREFIX)
    return re.sub(
        re.escape(prefix) + rb"/[^\0]*",
        lambda text: text[0].replace(prefix, b"").ljust(len(text[0]), b"\0"),
        library,
    )


def credit(library: Path, folder: Path) -> None:
    """Names a library's version, home and licence, with the licence's text if there is one."""
    folder.mkdir(parents=True)
    name = library.name.split(".")[0]
    texts = PREFIX / "share/doc" / name  # of libcsv, which is not conda's
    for record in map(json.loads, map(Path.read_text, PREFIX.glob("conda-meta/*.json"))):
        if f"lib/{library.name}" in record["files"]:
            info = Path(record["extracted_package_dir"]) / "info"
            home = json.loads((info / "about.json").read_text()).get("home", "")
            notice = f"{name} {record['version']}, {home}, is under {record['license']}.\n"
            (folder / "NOTICE").write_text(notice)
            texts = info / "licenses"
    if texts.exists():
        shutil.copytree(texts, folder, dirs_exist_ok=True)


def pack_libraries(package: Path, licences: Path) -> None:
    """Under names of their own, so that none meets another copy in the user's process."""
    ours = [*package.glob("*.so"), *package.glob("bin/*"), *package.glob("lib/*.so*")]
    torch_paths = [
        path.split("site-packages/")[1]
        for path in run("patchelf", "--print-rpath", package / "bin/torchlap").strip().split(":")
        if "site-packages/" in path
    ]
    pending = list(ours)
    while pending:
        binary = pending.pop()
        require_platform(binary)
        for name in needed_by(binary):
            if name.startswith(SHARED_WITH_TORCH) or not (PREFIX / "lib" / name).exists():
                continue
            source = (PREFIX / "lib" / name).resolve()
            copy = package / "lib" / f"libtorchlap-{name.removeprefix('lib')}"
            if not copy.exists():
                copy.write_bytes(without_prefix(source.read_bytes()))
                run("strip", "--strip-unneeded", copy)
                run("patchelf", "--set-soname", copy.name, copy)
                credit(source, licences / name.split(".")[0])
                pending.append(copy)
            run("patchelf", "--replace-needed", name, copy.name, binary)
        site = "$ORIGIN" + "/.." * len(binary.parent.relative_to(package.parent).parts)
        folders = ["torchlap/lib", *(torch_paths if binary in ours else [])]
        run_path = ":".join(f"{site}/{folder}" for folder in folders)
        run("patchelf", "--force-rpath", "--set-rpath", run_path, binary)


def pin_torch(info: Path) -> None:
    """In the requirements, and in the version, so that wheels for two torches differ in name."""
    minor = ".".join(version("torch").split(".")[:2])
    metadata = (info / "METADATA").read_text()
    for line, pinned in (
        ("Requires-Dist: torch", f"=={minor}.*"),
        ("Version: .*", f"+torch{minor}"),
    ):
        metadata = re.sub(f"^({line})$", rf"\g<1>{pinned}", metadata, count=1, flags=re.MULTILINE)
    (info / "METADATA").write_text(metadata)
    info.rename(info.with_name(f"{info.stem}+torch{minor}.dist-info"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder to compile in")
    parser.add_argument("out", type=Path, help="the folder for the wheel")
    arguments = parser.parse_args()
    wheel = (sys.executable, "-m", "wheel")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = [f"-Cbuild-dir={arguments.build}", "-Ccmake.define.TORCHLAP_HF_PROGRAM=hf"]
        pip = (sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps")
        subprocess.run(
            [*pip, "--wheel-dir", folder, *settings, ROOT], check=True, stdout=sys.stderr
        )
        run(*wheel, "unpack", "--dest", folder / "tree", *folder.glob("*.whl"))
        (tree,) = (folder / "tree").iterdir()
        (info,) = tree.glob("*.dist-info")
        pack_libraries(tree / "torchlap", info / "licenses")
        tags = (info / "WHEEL").read_text()
        (info / "WHEEL").write_text(tags.replace(f"-linux_{platform.machine()}", f"-{PLATFORM}"))
        pin_torch(info)
        run(*wheel, "pack", "--dest-dir", folder / "tree", tree)
        (made,) = (folder / "tree").glob("*.whl")
        arguments.out.mkdir(parents=True, exist_ok=True)
        print(shutil.copy(made, arguments.out))


if __name__ == "__main__":
    main()
