"""A script as a benchmark executable."""

import io
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import NoReturn

from . import _native
from ._errors import InputError
from ._options import Options
from ._params import Value, as_value
from ._study import Study, flush_output


@dataclass(frozen=True)
class Flag:
    """A script's own flag, such as "--steps" or "-s,--steps".

    A name with no dashes is a positional argument. The default gives its type, and False
    makes it a switch.
    """

    name: str
    default: Value
    help: str = ""

    @property
    def key(self) -> str:
        """In `Options.flags`, and among the study's facts."""
        return self.name.split(",")[-1].strip().lstrip("-").replace("-", "_")


def _worker_arguments(script: str) -> list[str]:
    """This interpreter's command line, which still works if the script has changed folder."""
    arguments = [sys.executable, *sys.orig_argv[1:]]
    if sys.modules["__main__"].__spec__ is None and sys.argv[0] in arguments[1:]:
        arguments[arguments.index(sys.argv[0], 1)] = script
    return arguments


def _source_files(script: str) -> list[bytes]:
    """The script, and the file of every module that has been imported."""
    # Asking a lazy module for an attribute would import it.
    modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
    files = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
    return [os.fsencode(f) for f in (script, *files) if isinstance(f, str) and os.path.isabs(f)]


def main(make_study: Callable[[Options], Study], flags: Iterable[Flag] = ()) -> NoReturn:
    """Parses the common flags, measures in a worker, writes the reports and exits.

    The worker is this script, started again. `make_study` runs only there, so load the model in it.
    """
    module = sys.modules["__main__"]
    script = getattr(module, "__file__", "")
    if not os.path.isfile(script) or "ipykernel" in os.path.basename(script):
        raise InputError("torchlap.main starts its script again; without one, use Study.run")
    own = list(flags)
    whole_path = os.path.abspath(script)

    def factory(native: _native.Options, values: list[Value | bytes]) -> _native.Study:
        given = {
            flag.key: os.fsdecode(value) if isinstance(value, bytes) else value
            for flag, value in zip(own, values, strict=True)
        }
        study = make_study(Options(native, given))
        if not isinstance(study, Study):
            raise InputError(f"the study's factory must return a Study, and not {study!r}")
        built = study._build()
        for flag, value in zip(own, values, strict=True):
            built.fact(flag.key, value)
        return built

    flush_output()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a worker that is killed flushes nothing
        sys.stdout.reconfigure(line_buffering=True)
    sys.exit(
        _native.main(
            list(map(os.fsencode, sys.argv)),
            list(map(os.fsencode, _worker_arguments(script))),
            (module.__doc__ or "").strip(),
            [(flag.name, as_value(flag.name, flag.default), flag.help) for flag in own],
            factory,
            lambda: _source_files(whole_path),
        )
    )
