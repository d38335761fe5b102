"""A compiler for torch.compile that puts the operator swaps and the attention kernel into a graph.

A swap's function is traced where it can be, so that it is fused as it would be in the model's own
code. Any other kernel becomes an operator that the compiler cannot see into.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo
import torch._inductor
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from . import _native
from ._native import SwapMode

Function = Callable[..., Any]

_ATTENTION = (
    torch.nn.functional.scaled_dot_product_attention,
    torch.ops.aten.scaled_dot_product_attention,
    torch.ops.aten.scaled_dot_product_attention.default,
)

_opaque_calls: dict[str, tuple[Function, list[int]]] = {}
"""By a call's description: the call, from its tensors and sizes, and its output's memory order."""


@contextmanager
def _mode(mode: SwapMode) -> Iterator[None]:
    before = _native.exchange_swap_mode(mode)
    try:
        yield
    finally:
        _native.exchange_swap_mode(before)


def _run_opaque(call: str, tensors: list[torch.Tensor], sizes: list[int]) -> torch.Tensor:
    function, order = _opaque_calls[call]
    before = _native.exchange_swap_mode(SwapMode.on)
    try:
        output: torch.Tensor = function(tensors, sizes)
    finally:
        _native.exchange_swap_mode(before)
    # The compiled code relies on the output's strides, and may write over it.
    is_own = output.storage_offset() == 0 and not any(
        torch._C._is_alias_of(output, tensor) for tensor in tensors
    )
    if is_own and output.permute(order).is_contiguous():
        return output
    return _empty_in_order(output, order).copy_(output)


def _fake_opaque(call: str, tensors: list[torch.Tensor], sizes: list[int]) -> torch.Tensor:
    function, order = _opaque_calls[call]
    return _empty_in_order(function(tensors, sizes), order)


def _empty_in_order(like: torch.Tensor, order: list[int]) -> torch.Tensor:
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device)


_library = torch.library.Library("torchlap", "FRAGMENT")
_library.define("opaque(str call, Tensor[] tensors, SymInt[] sizes) -> Tensor")
_library.impl("opaque", _run_opaque, "CompositeExplicitAutograd")
torch.library.register_fake("torchlap::opaque", _fake_opaque, lib=_library)


def _function_of(node: Node) -> Function:
    target = node.target
    if isinstance(target, str):
        return lambda owner, *args, **kwargs: getattr(owner, target)(*args, **kwargs)
    function: Function = target
    return function


def _replace_target(node: Node, function: Function) -> None:
    function.__module__ = "swaps"  # fx takes any module whose name starts with "torch" for torch's
    node.op, node.target = "call_function", function


def _make_opaque(node: Node) -> None:
    function, example = _function_of(node), node.meta["example_value"]
    order = list(example.dim_order())
    described = f"{node.target} {example.dtype} {order}"

    def opaque(*args: Any, **kwargs: Any) -> Any:
        leaves, layout = _pytree.tree_flatten((args, kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        sizes = [leaf for leaf in leaves if isinstance(leaf, torch.SymInt)]
        if torch.is_autocast_enabled(example.device.type):
            tensors = [t.to(example.dtype) if t.is_floating_point() else t for t in tensors]
        kinds = (torch.Tensor, torch.SymInt)
        fixed = [next((k for k in kinds if isinstance(leaf, k)), leaf) for leaf in leaves]

        def call(given_tensors: list[torch.Tensor], given_sizes: list[int]) -> Any:
            next_tensor, next_size = iter(given_tensors), iter(given_sizes)
            values = [
                next(next_tensor) if v is kinds[0] else next(next_size) if v is kinds[1] else v
                for v in fixed
            ]
            own_args, own_kwargs = _pytree.tree_unflatten(values, layout)
            return function(*own_args, **own_kwargs)

        # Inductor's cache goes by this text, so it says all that the output's form depends on.
        name = " ".join(f"{described} {fixed} {layout}".split())
        _opaque_calls[name] = (call, order)
        return torch.ops.torchlap.opaque(name, tensors, sizes)

    _replace_target(node, opaque)


def _make_traced(node: Node) -> None:
    function = _function_of(node)

    def traced(*args: Any, **kwargs: Any) -> Any:
        with _mode(SwapMode.tracing):
            return function(*args, **kwargs)

    _replace_target(node, traced)


def _can_be_opaque(node: Node, inputs: list[Any]) -> bool:
    """Such an operator has no gradient, and gives a tensor of its own."""
    example = node.meta["example_value"]
    return (
        isinstance(example, torch.Tensor)
        and not example.requires_grad
        and not any(
            isinstance(one, torch.Tensor) and torch._C._is_alias_of(example, one) for one in inputs
        )
    )


def _swap_in(node: Node, has_attention: bool) -> list[_native.Replacement]:
    """Gives the swaps that are traced into the node."""
    known = [one.meta.get("example_value") for one in (node, *node.all_input_nodes)]
    modes = [leaf.fake_mode for leaf in _pytree.tree_leaves(known[0]) if hasattr(leaf, "fake_mode")]
    if not modes or any(value is None for value in known):
        return []
    if has_attention and node.target in _ATTENTION:
        if _can_be_opaque(node, known[1:]):
            _make_opaque(node)
        return []
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), _fresh_example)
    can_trace = True
    try:
        with modes[0], modes[0].shape_env.ignore_fresh_unbacked_symbols(), _mode(SwapMode.tracing):
            _function_of(node)(*args, **kwargs)
    except Exception:  # the kernel needs real tensors
        can_trace = False
    met = _native.traced_replacements()
    if met and can_trace:
        _make_traced(node)
        return met
    if met and _can_be_opaque(node, known[1:]):
        _make_opaque(node)
    return []


def _fresh_example(node: Node) -> Any:
    """An operator may change a tensor's shape in place, and the graph's examples must stay."""
    example = node.meta["example_value"]
    return example.detach() if isinstance(example, torch.Tensor) else example


def compiler_with_swaps(backend: str | Function | None, has_attention: bool) -> Function:
    """Each is a compiler of its own to torch.compile, which so keeps their code apart."""

    def compile_graph(graph: GraphModule, inputs: list[Any], **settings: Any) -> Function:
        with _mode(SwapMode.off):
            calls = [n for n in graph.graph.nodes if n.op in ("call_function", "call_method")]
            held = {one for node in calls for one in _swap_in(node, has_attention)}
            graph.recompile()
            if backend in (None, "inductor"):
                options = torch._inductor.list_mode_options(settings.get("mode", "default"))
                made = torch._inductor.compile(graph, inputs, options | settings.get("options", {}))
            else:
                made = torch._dynamo.lookup_backend(backend)(graph, inputs, **settings)

        def run(*args: Any) -> Any:
            # The operators that compiled code calls have been swapped already.
            before = _native.exchange_swap_mode(SwapMode.off)
            try:
                return made(*args)
            finally:
                _native.exchange_swap_mode(before)
                for replacement in held:
                    replacement.note_compiled_run()

        return run

    return compile_graph
