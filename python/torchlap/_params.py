"""Parameters and workloads."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._errors import InputError

Value = bool | int | float | str
Declared = Mapping[str, Sequence[Value]]
"""The values that a study's workloads and axes give each parameter."""


def as_value(name: str, value: object) -> Value:
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        if not -(2**63) <= int(value) < 2**63:
            raise InputError(f"'{name}' is {value}, which does not fit in 64 bits")
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise InputError(f"'{name}' is {value!r}, but must be a bool, int, float or str")


def native_params(values: Mapping[str, Value] | None) -> _native.Params:
    return _native.Params([(name, as_value(name, value)) for name, value in (values or {}).items()])


def as_list(what: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{what} must be a list, and not {values!r}")
    return list(values)


class Params(Mapping[str, Any]):
    """Named values that remember which were read, so that a misspelt one is reported.

    Text from a backend's name or a flag takes the type of the default given to `get`, or else of
    the workload's own value: "off" becomes False. With neither, text that reads as a switch or a
    number raises InputError, since "off" and "0" are true in Python.
    """

    def __init__(self, native: _native.Params, declared: Declared) -> None:
        self._native = native
        self._values = dict(native.items())
        self._declared = declared
        self._examples: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self:
            return default
        like = self._values[name]
        if isinstance(like, str):
            like = default if isinstance(default, Value) else self._example(name, like)
        return self._native.read(name, like)

    def _example(self, name: str, text: str) -> Value:
        """A value of the type that `text` is to have. It is found once, since reads are timed."""
        if name not in self._examples:
            declared = self._declared.get(name, ())
            if not declared:
                self._require_plain_text(name, text)
            typed = (value for value in declared if not isinstance(value, str))
            self._examples[name] = text if text in declared else next(typed, text)
        return self._examples[name]

    def _require_plain_text(self, name: str, text: str) -> None:
        for default in (0, 0.0, False):
            try:
                self._native.read(name, default)
            except InputError:
                continue
            raise InputError(
                f"the parameter '{name}' is '{text}', and no workload gives it a type; read it as "
                f'params.get("{name}", {default}), or as params.get("{name}", "") for the text'
            )

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._native.contains(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Params({self._values})"


class Workload:
    """One piece of work that every backend does."""

    def __init__(self, native: _native.Workload, declared: Declared) -> None:
        self.name = native.name
        self.params = Params(native.params, declared)
        self._prompts = native.prompts

    @property
    def prompts(self) -> list[str]:
        """A new list each time, so that no run changes the next one's."""
        return self._prompts.copy()

    def __repr__(self) -> str:
        return f"Workload({self.name!r}, {self._prompts}, {self.params})"
