"""When to stop a training loop, which would otherwise go on for hours."""

from __future__ import annotations

import functools
import itertools
import math
import os
import weakref
from typing import Any

import torch

from tallyheap._dry_run import notes

_STEPS_HELD = 4
_MOST_STEPS = 100
# A GAN's generator, say, steps once for several steps of its critic.
_STEPS_WAITED = 30
# Steps that differ in size are sampled up to _MOST_STEPS, or for about a minute's allocations.
_MOST_ALLOCATIONS = 500_000
# These also make state, buckets and graphs, so their sizes say nothing of the batches.
_WARMING_STEPS = 2
# A loop with no optimizer is given far longer, since a pass may be only a part of its step.
_PASSES_HELD = 100
# A list of each step's loss is no reason to go on.
_NEGLIGIBLE = 16 << 10
_UNSEEN = "A later and longer batch, an evaluation, a checkpoint or another model may need more"
_SECOND = (
    "The second usually needs more, since the optimizer's state is made after the first one's peak"
)


def _weights_on_gpu(optimizer: Any) -> list[torch.Tensor]:
    return [each for group in optimizer.param_groups for each in group["params"] if each.is_cuda]


def _are_alike(one: int, other: int) -> bool:
    return math.isclose(one, other, rel_tol=0.01, abs_tol=_NEGLIGIBLE)


class Steps:
    def __init__(self) -> None:
        wanted = os.environ.get("_TALLYHEAP_STEPS")
        self._wanted = None if wanted is None else int(wanted)
        # For each step, the highest so far of the peak, and of what was live at a step's end. The
        # second shows a leak that has not reached the peak yet.
        self._highest: list[tuple[int, int]] = []
        # For each step, all that had been requested by its end, freed or not.
        self._totals: list[int] = []
        self._has_stopped = False
        self._steps_without_gpu = 0
        self._passes = 0
        self._levels_between_passes = 0, 0
        # By id, since an optimizer need not be hashable.
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._updates: dict[int, int] = {}

    def follow_optimizers(self) -> None:
        base: Any = torch.optim.Optimizer
        construct = base.__init__

        @functools.wraps(construct)
        def construct_and_follow(optimizer: Any, *arguments: Any, **options: Any) -> None:
            construct(optimizer, *arguments, **options)
            self._optimizers[id(optimizer)] = optimizer
            self._updates[id(optimizer)] = 0

        base.__init__ = construct_and_follow

    def count_update(self, optimizer: Any) -> None:
        updates = self._updates[id(optimizer)] = self._updates.get(id(optimizer), 0) + 1
        if updates == 1 and not _weights_on_gpu(optimizer):
            notes.caveat(
                "An optimizer's weights are all on the CPU. Unless they are offloaded on purpose, "
                "that model was not measured."
            )

    def _count_without_gpu(self) -> None:
        self._steps_without_gpu += 1
        if self._steps_without_gpu == (_STEPS_HELD + 1 if self._wanted is None else self._wanted):
            notes.stop(
                f"the program trains on the CPU: after optimizer step {self._steps_without_gpu} it "
                "had not used the GPU. It may need a flag for that; --steps runs on"
            )

    def _bytes_updated_less_than(self, times: int) -> int:
        """The size of the weights that no optimizer has updated so often."""
        behind: dict[int, int] = {}
        ahead: dict[int, int] = {}
        for key, optimizer in list(self._optimizers.items()):
            sizes = {id(each): each.numel() * each.itemsize for each in _weights_on_gpu(optimizer)}
            (behind if self._updates[key] < times else ahead).update(sizes)
        return sum(size for key, size in behind.items() if key not in ahead)

    def _rise(self, steps: int) -> int:
        now, before = self._highest[-1], self._highest[-1 - steps]
        return max(now[0] - before[0], now[1] - before[1])

    def _has_held(self) -> bool:
        return len(self._highest) > _STEPS_HELD and self._rise(_STEPS_HELD) <= _NEGLIGIBLE

    def _is_uneven(self) -> bool:
        """Sizes that have gone three times through one cycle, as a GAN's do, hold no surprise."""
        totals = self._totals[_WARMING_STEPS - 1 :][-_STEPS_WAITED:]
        sizes = [after - before for before, after in zip(totals, totals[1:])]
        cycles = (
            itertools.cycle(sizes[:length]) for length in range(1, max(2, len(sizes) // 3 + 1))
        )
        return not any(all(map(_are_alike, sizes, cycle)) for cycle in cycles)

    def is_last(self) -> bool:
        """Counts a step that has just ended."""
        peak, live = self._highest[-1] if self._highest else (0, 0)
        statistics = torch.cuda.memory_stats_as_nested_dict()
        allocated = statistics and statistics["requested_bytes"]["all"]
        if not self._highest and not (allocated and allocated["peak"]):
            self._count_without_gpu()
            return False
        self._highest.append((max(peak, allocated["peak"]), max(live, allocated["current"])))
        self._totals.append(allocated["allocated"])
        count = len(self._highest)
        if self._wanted is not None:
            self._has_stopped = count == self._wanted
        elif self._has_held():
            allocations = statistics["allocation"]["all"]["allocated"]
            samples = count < _MOST_STEPS and allocations < _MOST_ALLOCATIONS and self._is_uneven()
            waits = count < _STEPS_WAITED and self._bytes_updated_less_than(2)
            self._has_stopped = not samples and not waits
        else:
            # A late large batch is no growth, so the peak gets time to hold again.
            self._has_stopped = count >= _MOST_STEPS + _STEPS_WAITED * self._is_uneven()
        return self._has_stopped

    def is_last_pass(self) -> bool:
        """Counts a backward pass that has just ended, for a loop that updates weights by hand."""
        if self._updates or self._wanted == 0:
            return False
        self._passes += 1
        if self._passes % _PASSES_HELD:
            return False
        allocated = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
        peak, live = self._levels_between_passes
        self._levels_between_passes = max(peak, allocated["peak"]), max(live, allocated["current"])
        rise = max(allocated["peak"] - peak, allocated["current"] - live)
        if rise > _NEGLIGIBLE or self._passes < max(self._wanted or 0, 2 * _PASSES_HELD):
            return False
        notes.warning(
            f"It made no optimizer, so it was stopped after backward pass {self._passes}, as the "
            f"peak had held for {_PASSES_HELD}. {_UNSEEN}; --steps 0 runs to the end."
        )
        return True

    def explain(self) -> None:
        if self._highest:
            self._explain_end()
            if self._has_stopped and self._is_uneven():
                notes.warning(
                    f"Its steps differ in size, and only {len(self._highest)} were run, so a "
                    "later one may need more. To be sure, pad every batch to the greatest length "
                    "for the dry run, or give --steps 0."
                )
            if idle := self._bytes_updated_less_than(1):
                notes.caveat(
                    f"Optimizers with {idle / (1 << 20):.2f} MiB of weights never stepped, so "
                    "their state is not counted, nor the training that leads to their step."
                )
        elif self._steps_without_gpu and self._wanted != 0:
            notes.note("doubt", "it trained before it used the GPU, so training was not measured")
        elif self._updates and self._wanted != 0:
            notes.note(
                "doubt",
                "it made an optimizer and never stepped, so training was not measured. It may have "
                "hidden an error, or resumed a finished run. If it only evaluates, give --steps 0",
            )

    def _explain_end(self) -> None:
        count = len(self._highest)
        how = "The run was stopped" if self._has_stopped else "The program ended by itself"
        ended = f"{how} after optimizer step {count}"
        if count == 1:
            notes.caveat(f"{ended}. {_SECOND}. {_UNSEEN} too.")
        elif not self._has_stopped:
            if self._rise(1) > _NEGLIGIBLE:
                notes.caveat(f"{ended}, which still raised its memory.")
        elif self._wanted:
            rising = ", which still raised its memory" if self._rise(1) > _NEGLIGIBLE else ""
            notes.caveat(f"{ended}{rising}. {_UNSEEN}.")
        elif self._has_held():
            notes.caveat(
                f"{ended}, as the peak had held for {_STEPS_HELD}. {_UNSEEN}; --steps runs on."
            )
        else:
            notes.note("growth", str(max(1, self._rise(count // 2) // (count // 2))))
            notes.caveat(f"{ended}, with its memory still growing. --steps runs on.")
