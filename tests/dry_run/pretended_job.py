"""Plays a program's part in a dry run without PyTorch, for tests of the command's own logic.

Usage: pretended_job.py EXPRESSION [N], where the expression gives its peak in MiB from `n`.
With HIDES set, another process gets over a failed request and then allocates a little.
"""

import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))

from recordings import OOM, Recording, stack_at

MIB = 1 << 20


def main(expression, n="0"):
    folder, room = Path(os.environ["_TALLYHEAP_DRY_RUN"]), int(os.environ["_TALLYHEAP_ROOM"])
    (folder / "notes").write_text("torch 1\ncaveat 1 It is \x1b[1mpretended.\n")
    peak = int(eval(expression, {"n": int(n)})) * MIB
    trace = Recording(committed=peak if peak <= room else MIB)
    trace.alloc(MIB, stack_at(1))
    if peak <= room:
        ours = ("/opt/vendored/tallyheap/_dry_run/kernels.py", 85, "call")
        trace.alloc(peak - MIB, (ours, *stack_at(2)))
    else:
        figures = (peak - MIB, MIB, 0, 0, MIB, 0, 0, room - MIB + 1, room + 1)
        trace.add(OOM, 1, trace.stack(stack_at(2)), 0, 0, *figures)
    if "HIDES" in os.environ:
        other = Recording(committed=MIB)
        other.add(OOM, 1, other.stack(stack_at(3)), 0, 0, room, 0, 0, 0, 0, 0, 0, room - 1, room)
        for _ in range(50):
            other.alloc(512, stack_at(4))
        (folder / "traces/2.tally").write_bytes(other.content())
    (folder / "traces/1.tally").write_bytes(trace.content())
    sys.exit(peak > room)


main(*sys.argv[1:])
