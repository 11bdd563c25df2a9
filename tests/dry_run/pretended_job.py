"""Plays a program's part in a dry run without PyTorch, for tests of the command's own logic.

Usage: pretended_job.py EXPRESSION [N], where the expression gives its peak in MiB from `n`.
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
        trace.alloc(peak - MIB, stack_at(2))
    else:
        figures = (peak - MIB, MIB, 0, 0, MIB, 0, 0, room - MIB + 1, room + 1)
        trace.add(OOM, 1, trace.stack(stack_at(2)), 0, 0, *figures)
    (folder / "traces/1.tally").write_bytes(trace.content())
    sys.exit(peak > room)


main(*sys.argv[1:])
