"""Fills a collective's outputs as if every rank had sent this rank's payload.

It uses only operators that work in place, which allocate nothing and which values.py follows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tallyheap._dry_run import kernels, notes
from tallyheap._tensors import never_compiled

_C: Any = torch._C
_SUM, _PRODUCT = 0, 2  # of c10d's ReduceOp; the others give one of equal payloads back


class _Call(NamedTuple):
    outputs: list[Tensor]
    inputs: list[Tensor]
    rank: int
    ranks: int
    is_root: bool
    reduction: int | None


def _receive(call: _Call) -> None:
    for output in call.outputs:
        notes.caveat("What this rank received from another rank alone is zeros.")
        output.zero_()


def _copy(output: Tensor, payload: Tensor) -> None:
    """Where the sizes differ, as in an uneven exchange, the payload is cut or repeated."""
    if output.shape == payload.shape or not output.numel():
        output.copy_(payload if output.numel() else output)
    elif payload.numel() and output.is_contiguous() and payload.is_contiguous():
        flat, piece = output.view(-1), payload.view(-1)
        whole = flat.numel() - flat.numel() % piece.numel()
        flat[:whole].view(-1, piece.numel()).copy_(piece)
        flat[whole:].copy_(piece[: flat.numel() - whole])
    else:
        output.zero_()


def _reduce(call: _Call) -> None:
    for output in call.outputs if call.is_root else ():
        has_arithmetic = output.dtype is not torch.bool and "float8" not in str(output.dtype)
        if has_arithmetic and call.reduction == _SUM:
            output.mul_(call.ranks)
        elif has_arithmetic and call.reduction == _PRODUCT:
            output.pow_(call.ranks)


def _gather_into_list(call: _Call) -> None:
    for index, output in enumerate(call.outputs):
        _copy(output, call.inputs[index % len(call.inputs)])


def _gather_into_tensor(call: _Call) -> None:
    for output, payload in zip(call.outputs if call.is_root else (), call.inputs):
        if not output.numel() or not output.is_contiguous():
            continue
        # The payload may lie in this rank's own row already.
        rows = output.view(call.ranks, *payload.shape)
        for part in rows[: call.rank], rows[call.rank], rows[call.rank + 1 :]:
            part.copy_(payload)


def _scatter_list(call: _Call) -> None:
    if not call.is_root:
        _receive(call)
        return
    _copy(call.outputs[0], call.inputs[call.rank])
    _reduce(call)


def _scatter_tensor(call: _Call) -> None:
    for output, payload in zip(call.outputs, call.inputs):
        if output.numel() and payload.is_contiguous():
            output.copy_(payload.view(call.ranks, *output.shape)[call.rank])
    _reduce(call)


def _exchange(call: _Call) -> None:
    """Each peer gives back what it was sent, so that as many tokens arrive as leave."""
    for output, payload in zip(call.outputs, call.inputs):
        _copy(output, payload)


# A broadcast leaves this rank's payload where it is.
_FILLERS: dict[Callable[[_Call], None], str] = {
    _reduce: "allreduce_ allreduce_coalesced_ reduce_",
    _gather_into_list: "allgather_ allgather_coalesced_ gather_",
    _gather_into_tensor: "_allgather_base_ allgather_into_tensor_coalesced_ gather_into_tensor_",
    _scatter_list: "reduce_scatter_ scatter_",
    _scatter_tensor: "_reduce_scatter_base_ reduce_scatter_tensor_coalesced_",
    _exchange: "alltoall_ alltoall_base_",
    _receive: "recv_ recv_any_source_",
}


def _tensors(nested: object) -> list[Tensor]:
    if isinstance(nested, list):
        return [tensor for each in nested for tensor in _tensors(each)]
    return [nested] if isinstance(nested, Tensor) else []


def _filling(name: str, key: str, fill: Callable[[_Call], None]) -> Callable[..., Any]:
    operator = getattr(torch.ops.c10d, name).default
    own_kernel: Any = torch.library.get_kernel(operator, key)
    names = [each.name for each in operator._schema.arguments]

    def kernel(keys: Any, *arguments: Any) -> Any:
        work = own_kernel.call_boxed(keys, *arguments)
        given = dict(zip(names, arguments))
        group = _C._distributed_c10d.ProcessGroup.unbox(given["process_group"])
        call = _Call(
            _tensors(arguments[0]),
            _tensors(arguments[1]),
            group.rank(),
            group.size(),
            given.get("root_rank", group.rank()) == group.rank(),
            given["reduce_op"].op() if "reduce_op" in given else None,
        )
        with _C.DisableTorchFunction(), _C._AutoDispatchBelowADInplaceOrView():
            fill(call)
        return work

    never_compiled(kernel)
    return kernel


def install() -> None:
    with kernels.overriding("c10d") as library:
        for fill, names in _FILLERS.items():
            for name in filter(lambda each: hasattr(torch.ops.c10d, each), names.split()):
                for key in "CPU", "CUDA":
                    library.impl(name, _filling(name, key, fill), key, with_keyset=True)
