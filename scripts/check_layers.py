"""Fails on an include that goes up the layers, or from a client into lib/."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom. The folders of one layer may include each other.
LAYERS = [
    ["core"],
    ["results"],
    ["report"],
    ["schedule"],
    ["workers"],
    ["tensors", "timing"],
    ["calls", "checks"],
    ["attention"],
    ["run"],
    ["pipelines"],
    ["cli", "gbench", "catch2", "models"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
# Public headers whose path is not that of their layer.
PLACED = {
    "torchlap.hpp": "cli",
    "export.hpp": "core",
    "version.hpp": "core",
}
LIBTORCH = re.compile(r"(ATen|c10|torch)/")
CLIENTS = ["bench/command", "examples", "python"]
# What only the command needs. These are not installed.
FOR_THE_COMMAND = {
    "cli/measure_lines.hpp",
    "cli/task.hpp",
    "results/slowdown.hpp",
    "run/self_test.hpp",
    "workers/compare_builds.hpp",
}


def includes(folder: Path) -> Iterator[tuple[Path, str]]:
    for file in sorted(folder.rglob("*")):
        if file.suffix in {".cpp", ".hpp", ".cu"}:
            for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', file.read_text(), re.M):
                yield file, name


def layer_of(path: str) -> str:
    return PLACED.get(path, path.split("/")[0])


def is_internal(root: Path, file: Path, name: str) -> bool:
    lib = (root / "lib").resolve()
    return any(
        place.is_file() and place.resolve().is_relative_to(lib)
        for place in (lib / name, file.parent / name)
    )


def library_faults(root: Path, top: Path) -> Iterator[str]:
    for file, name in includes(top):
        own = layer_of(file.relative_to(top).as_posix())
        is_ours = name.startswith("torchlap/") or is_internal(root, file, name)
        theirs = layer_of(name.removeprefix("torchlap/"))
        if own not in LEVELS:
            yield f"{file}: {own} is in no layer"
        elif is_ours and theirs not in LEVELS:
            yield f"{file}: {name} must be named from the top of lib/ or include/"
        elif is_ours and LEVELS[theirs] > LEVELS[own]:
            yield f"{file}: {name} is above {own}"
        elif LIBTORCH.match(name) and LEVELS[own] <= LEVELS["workers"]:
            yield f"{file}: {name} is libtorch, which {own} must do without"


def faults(root: Path) -> Iterator[str]:
    yield from library_faults(root, root / "lib")
    yield from library_faults(root, root / "include/torchlap")
    for client in ["include", *CLIENTS]:
        for file, name in includes(root / client):
            is_lent = client == "bench/command" and name in FOR_THE_COMMAND
            if is_internal(root, file, name) and not is_lent:
                yield f"{file}: {name} is not public"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path())
    found = list(faults(parser.parse_args().root))
    print("\n".join(found) or "layers: no include goes upward")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
