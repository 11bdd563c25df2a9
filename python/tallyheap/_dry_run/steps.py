"""When to stop a training loop, which would otherwise go on for hours."""

from __future__ import annotations

import os

import torch

from tallyheap._dry_run import notes

_STEPS_HELD = 4
_MOST_STEPS = 100
# A list of each step's loss is no reason to go on.
_NEGLIGIBLE = 16 << 10
_UNSEEN = "A later and longer batch, an evaluation, a checkpoint or another model may need more"


class Steps:
    def __init__(self) -> None:
        self._wanted = int(os.environ.get("_TALLYHEAP_STEPS", 0))
        # For each step, the highest so far of the peak, and of what was live at a step's end. The
        # second shows a leak that has not reached the peak yet.
        self._highest: list[tuple[int, int]] = []
        self._has_stopped = False

    def _rise(self, steps: int) -> int:
        now, before = self._highest[-1], self._highest[-1 - steps]
        return max(now[0] - before[0], now[1] - before[1])

    def _has_held(self) -> bool:
        return len(self._highest) > _STEPS_HELD and self._rise(_STEPS_HELD) <= _NEGLIGIBLE

    def is_last(self) -> bool:
        """Counts a step that has just ended."""
        peak, live = self._highest[-1] if self._highest else (0, 0)
        allocated = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
        self._highest.append((max(peak, allocated["peak"]), max(live, allocated["current"])))
        if self._wanted:
            self._has_stopped = len(self._highest) >= self._wanted
        else:
            self._has_stopped = self._has_held() or len(self._highest) >= _MOST_STEPS
        return self._has_stopped

    def explain(self) -> None:
        count = len(self._highest)
        if not self._has_stopped:
            return
        stopped = f"The run was stopped after optimizer step {count}"
        if count == 1:
            notes.caveat(
                f"{stopped}. The second usually needs more, since the optimizer's state is made "
                f"after the first one's peak. {_UNSEEN} too."
            )
        elif self._wanted:
            rising = ", which still raised its memory" if self._rise(1) > _NEGLIGIBLE else ""
            notes.caveat(f"{stopped}{rising}. {_UNSEEN}.")
        elif self._has_held():
            notes.caveat(
                f"{stopped}, as the peak had held for {_STEPS_HELD}. {_UNSEEN}; --steps runs on."
            )
        else:
            notes.note("growth", str(max(1, self._rise(count // 2) // (count // 2))))
            notes.caveat(f"{stopped}, with its memory still growing. --steps runs on.")
