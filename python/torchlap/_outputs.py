"""Turns what a pipeline returns into named tensors."""

import dataclasses
import inspect
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ._errors import InputError

Outputs = dict[str, torch.Tensor]


def named_tensors(result: object) -> Outputs:
    """A field of the result keeps its own name, by which "logits" and "images" are known."""
    outputs: Outputs = {}
    for name, tensor in _flatten(result, None):
        if name in outputs:
            raise InputError(f"two outputs are named '{name}'")
        outputs[name] = tensor
    return outputs


def require_timed_device(outputs: Outputs, timed: torch.device) -> None:
    """The clock would stop before any other device has done its work."""
    for name, output in outputs.items():
        device = output.device
        is_timed = device.type == timed.type and timed.index in (None, device.index)
        if not is_timed and device.type not in ("cpu", "meta"):
            raise InputError(
                f"the output '{name}' is on {device}, but the study times {timed}; "
                f'give it device="{device}"'
            )


def _is_a(value: object, module: str, name: str) -> bool:
    """A package that was never imported has no instances."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _is_image(value: object) -> bool:
    return _is_a(value, "PIL.Image", "Image")


def _from_array(array: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if array.dtype.kind in "biufc":
        yield path, torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    else:
        yield from _flatten(array.tolist(), path)


def _pixels(image: Any) -> torch.Tensor:
    import numpy

    # A palette's indices say nothing of the colours.
    return torch.from_numpy(numpy.array(image.convert("RGBA") if image.mode == "P" else image))


def _as_one_tensor(values: list[Any] | tuple[Any, ...]) -> torch.Tensor | None:
    if not values:
        return None
    if all(isinstance(value, int) for value in values):
        return torch.tensor(values, dtype=torch.int64, device="cpu")
    # A float's limit follows the largest of its tensor, and a tuple's numbers may be unrelated.
    if isinstance(values, list) and all(isinstance(value, float) for value in values):
        return torch.tensor(values, dtype=torch.float64, device="cpu")
    return None


def _are_like_images(values: list[Any] | tuple[Any, ...]) -> bool:
    return all(map(_is_image, values)) and len({(image.size, image.mode) for image in values}) == 1


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _flatten(value: Any, name: str | None) -> Iterator[tuple[str, torch.Tensor]]:
    path = "output" if name is None else name
    # A cache of keys and values is a model's state, which each backend may keep in its own way.
    if value is None or _is_a(value, "transformers.cache_utils", "Cache"):
        return
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, str | bytes):
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        yield path, torch.tensor(list(data), dtype=torch.uint8, device="cpu")
    elif _is_a(value, "numpy", "ndarray") or _is_a(value, "numpy", "generic"):
        yield from _from_array(sys.modules["numpy"].asarray(value), path)
    elif (fields := _fields(value)) is not None:
        for key, field in fields.items():
            yield from _flatten(field, str(key) if name is None else f"{name}.{key}")
    elif isinstance(value, int | float) or _is_image(value):
        yield from _flatten([value], name)
    elif isinstance(value, list | tuple):
        if _are_like_images(value):
            # The library allows for the rounding of pixels under this name.
            named = "images" if name in (None, "images") else f"{name}.images"
            yield named, torch.stack([torch.atleast_3d(_pixels(image)) for image in value])
        elif (tensor := _as_one_tensor(value)) is not None:
            yield path, tensor
        else:
            for index, element in enumerate(value):
                yield from _flatten(element, f"{path}.{index}")
    else:
        raise InputError(_refusal(value, path))


def _refusal(value: object, path: str) -> str:
    start = f"the output '{path}' is a {type(value).__name__}"
    if inspect.iscoroutine(value):
        value.close()  # or it would warn that it was never awaited
    if isinstance(value, Iterator) or inspect.isawaitable(value) or inspect.isasyncgen(value):
        return f"{start}, whose work would be done after the timing; finish it inside the pipeline"
    return (
        f"{start}, which cannot be checked; return tensors, arrays, images, numbers or text, or "
        "lists, dicts or dataclasses of those"
    )
