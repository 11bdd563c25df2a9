"""Results for operators whose inputs were never computed, chosen so that a program goes on."""

from __future__ import annotations

from collections import Counter

import torch
from torch import Tensor

from tallyheap._dry_run import reads
from tallyheap._dry_run.contents import MOST_FLOATS

RANKINGS = frozenset(
    ("argmax", "argmin", "max", "min", "topk", "sort", "multinomial", "kthvalue", "median", "mode")
)
ORDERINGS = frozenset(("lt", "le", "gt", "ge"))
# A reduction of equal elements gives that element.
EXTREMES = frozenset(("all", "any", "max", "min", "amax", "amin", "aminmax"))

# Special tokens lie at a vocabulary's ends. This fraction avoids them for a few beams as well.
_FIRST_CHOICE = 0.382
_MOST_EXPERTS = 1024
_ROUNDS_OF_A_LOOP = 8
_questions: Counter[object] = Counter()


def ranking(ranked: Tensor, dim: int | None, indices: Tensor) -> Tensor:
    """Each row chooses the next few in turn: they are distinct, and experts get equal shares."""
    shape = [ranked.numel()] if dim is None or not ranked.dim() else list(ranked.shape)
    dim = dim or 0
    choices = shape.pop(dim)
    rows = ranked.numel() // choices
    each = indices.numel() // rows
    starts = torch.arange(rows, device="cpu") * each
    if choices > _MOST_EXPERTS:
        starts %= choices // 4
    chosen = starts[:, None] + torch.arange(each, device="cpu") + int(choices * _FIRST_CHOICE)
    return (chosen % choices).view(*shape, each).movedim(-1, dim).reshape(indices.shape)


def is_threshold(bound: object, count: int) -> bool:
    """Whether a comparison selects. One with 0 or a large number checks a range instead."""
    if isinstance(bound, Tensor):
        return True
    return count > 1 and isinstance(bound, float) and 0 < abs(bound) < 1


def is_any_left(mask: Tensor) -> bool:
    """Now and then no, or a loop that redraws rejected samples would never end."""
    frame = reads.caller()
    if frame is None or mask.numel() <= MOST_FLOATS:
        return True
    place = frame.f_code, frame.f_lasti
    _questions[place] += 1
    return _questions[place] % _ROUNDS_OF_A_LOOP != 0
