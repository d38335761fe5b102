"""Backends: parameters and context managers, and their sums."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ParamSpec, TypeVar

from . import _native
from ._errors import InputError
from ._params import Value, native_params

P = ParamSpec("P")
T = TypeVar("T")
Context = AbstractContextManager[Any]


def require_own_name(name: str) -> None:
    if name == "default" or _native.is_kernel(name):
        raise InputError(f"'{name}' is the name of a built-in backend; give yours another")


def _context_maker(context: Context | Callable[[], Context]) -> Callable[[], Context]:
    if isinstance(context, AbstractContextManager):
        # One from contextlib.contextmanager can be entered only once, and this makes its like.
        maker: Callable[[], Context] = getattr(context, "_recreate_cm", lambda: context)
        return maker
    if not callable(context):
        raise InputError(f"{context!r} is no context manager, nor a function that gives one")
    return context


class Backend:
    """One way to run the same work.

    `context` is a context manager, or a function that gives one. It is entered around each sample,
    untimed. Where the run then calls the very same operators as the baseline, or as an earlier
    backend that lacks only this context, the cell is `unused`, unless `changes_operators` is False.
    """

    _changes_values = False

    def __init__(
        self,
        name: str,
        context: Context | Callable[[], Context] | None = None,
        *,
        params: Mapping[str, Value] | None = None,
        configurations: Iterable[Mapping[str, Value]] = (),
        environment: Mapping[str, str] | None = None,
        changes_operators: bool = True,
    ) -> None:
        require_own_name(name)
        self._native = _native.Backend(
            name,
            native_params(params),
            None if context is None else _context_maker(context),
            changes_operators,
            self._changes_values,
            dict(environment or {}),
            [native_params(configuration) for configuration in configurations],
        )

    @property
    def name(self) -> str:
        return self._native.name

    def __add__(self, other: "Backend | str") -> "Backend":
        """Both at once. Where they clash, the second holds."""
        return _sum(self._native, native_backend(other))

    def __radd__(self, other: str) -> "Backend":
        return _sum(native_backend(other), self._native)

    def __repr__(self) -> str:
        return f"<torchlap.{type(self).__name__} {self.name}>"


def _sum(first: _native.Backend, second: _native.Backend) -> Backend:
    both = Backend.__new__(Backend)
    both._native = first.combine(second, f"{first.name}+{second.name}")
    return both


def _name_of(context: Any) -> str:
    if not hasattr(context, "func"):
        return type(context).__name__
    arguments = [
        getattr(value, "name", value)
        for given in (*context.args, *context.kwds.values())
        for value in (given if isinstance(given, list | tuple) else [given])
    ]
    # Anything else may print as an address, which would differ in each process.
    shown = [str(value) for value in arguments if isinstance(value, Value)]
    return f"{context.func.__name__}({' '.join(shown)})"


def as_backend(backend: Backend | Context) -> Backend:
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, AbstractContextManager):
        return Backend(_name_of(backend), backend)
    raise InputError(
        f"a backend is a name, a Backend or a context manager, and not {backend!r}; "
        "torchlap.kernel makes one of an attention function"
    )


def native_backend(backend: Backend | Context | str) -> _native.Backend:
    if isinstance(backend, str):
        return _native.parse_backend(backend)
    return as_backend(backend)._native


@contextmanager
def replaced_forward(owner: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """Of a module, or of a class of them."""
    own = vars(owner).get("forward")
    owner.forward = forward
    try:
        yield
    finally:
        if own is None:
            del owner.forward
        else:
            owner.forward = own


def with_kernel(function: Callable[P, T]) -> Callable[P, T]:
    """For a pipeline's own threads: `function`, on the kernel and swaps that this thread has now.

    Call it in each run, since the kernel changes between them.
    """
    return _native.with_kernel(function)
