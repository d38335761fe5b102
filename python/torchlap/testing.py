"""Assertions for pytest and unittest."""

from collections.abc import Callable
from typing import Any

from ._backends import Backend
from ._conformance import Conformance, conform

__all__ = ["assert_conforms"]


def assert_conforms(kernel: Backend | Callable[..., Any] | str, **options: Any) -> Conformance:
    """`torchlap.conform`, which raises AssertionError unless some case passed and none failed."""
    __tracebackhide__ = True
    result = conform(kernel, **options)
    if not result:
        raise AssertionError(f"the kernel does not conform: {result}")
    return result
