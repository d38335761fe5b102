"""Runs clang-tidy on every C++ source of the project.

Parsing libtorch's headers is most of the cost, so sources are checked as the unity files that the
build makes, and the headers are precompiled once for each set of flags.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Unit:
    file: Path
    sources: frozenset[Path]
    flags: tuple[str, ...]
    header: str | None


def clang_flags(words: list[str], prefix: Path) -> tuple[str, ...]:
    """What of a command line bears on parsing, and where the lane's GCC keeps its own headers."""
    flags = ["-w", f"--gcc-toolchain={prefix}"]
    if Path(words[0]).name == "nvcc":
        toolkit = Path(words[0]).parent.parent
        flags += [
            "-std=c++17",
            "-xcuda",
            "--cuda-host-only",
            "-nocudalib",
            f"--cuda-path={toolkit}",
        ]
    else:
        flags.append("-std=c++20")
    for previous, word in pairwise(words):
        if word.startswith(("-D", "-I")):
            flags.append(word)
        elif previous == "-isystem":
            flags.append(f"-isystem{word}")
    return (*flags, f"-idirafter{prefix}/include")


def units_of(build: Path) -> list[Unit]:
    units = []
    entries = json.loads((build / "compile_commands.json").read_text())
    compiler = next(shlex.split(e["command"])[0] for e in entries if e["file"].endswith(".cpp"))
    prefix = Path(compiler).parent.parent
    for entry in entries:
        file = Path(entry["file"])
        included = re.findall(r'#include "(/.*\.cpp)"', file.read_text())
        sources = {Path(name).resolve() for name in included or [file]}
        words = shlex.split(entry["command"])
        header = words[words.index("-include") + 1] if "-include" in words else None
        units.append(Unit(file, frozenset(sources), clang_flags(words, prefix), header))
    return units


def cover(builds: list[Path]) -> list[Unit]:
    """Units that between them hold each source of the project."""
    listed = [
        "git",
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "*.cpp",
        "*.cu",
        ":!tests/data",
    ]
    left = {
        ROOT / name for name in subprocess.check_output(listed, cwd=ROOT, text=True).splitlines()
    }
    chosen = []
    for unit in (unit for build in builds for unit in units_of(build)):
        if unit.sources & left:
            chosen.append(unit)
            left -= unit.sources
    # What neither lane compiles, such as the build without Cairo, borrows the nearest flags.
    for source in sorted(left):
        nearest = max(chosen, key=lambda unit: len(os.path.commonpath([source, min(unit.sources)])))
        chosen.append(replace(nearest, file=source, sources=frozenset([source])))
    return chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder with clang-tidy")
    parser.add_argument("--only", default="", help="a pattern for the sources to check")
    parser.add_argument("builds", type=Path, nargs="+")
    arguments = parser.parse_args()
    units = [
        u
        for u in cover(arguments.builds)
        if any(re.search(arguments.only, str(s)) for s in u.sources)
    ]
    jobs = len(os.sched_getaffinity(0))

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        headers = [unit.header for unit in units]
        shared = {u.header: u for u in reversed(units) if u.header and headers.count(u.header) > 2}

        def precompile(header: str) -> str:
            output = f"{folder}/{headers.index(header)}.pch"
            # A unit may add definitions of its own, but not change those of the header.
            users = [unit.flags for unit in units if unit.header == header]
            flags = [
                f
                for f in shared[header].flags
                if not f.startswith("-D") or all(f in other for other in users)
            ]
            command = [arguments.tools / "clang++", *flags, "-fpch-instantiate-templates"]
            subprocess.run([*command, "-c", "-x", "c++-header", header, "-o", output], check=True)
            return output

        compiled: dict[str | None, str] = dict(
            zip(shared, pool.map(precompile, shared), strict=True)
        )

        def check(unit: Unit) -> bool:
            command = [
                arguments.tools / "clang-tidy",
                "--quiet",
                f"--config-file={ROOT}/.clang-tidy",
            ]
            command += [unit.file, "--", *unit.flags]
            if unit.header in compiled:
                command += ["-include-pch", compiled[unit.header]]
            elif unit.header:
                command += ["-include", unit.header]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                print(done.stdout or done.stderr, flush=True)
            return done.returncode == 0

        failed = list(pool.map(check, sorted(units, key=lambda u: -len(u.sources)))).count(False)
    print(f"clang-tidy: {sum(len(unit.sources) for unit in units)} sources, {failed} failed")
    return 1 if failed or not units else 0


if __name__ == "__main__":
    sys.exit(main())
