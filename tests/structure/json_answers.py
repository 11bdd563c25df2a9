"""Has each command that takes --json answer in each of its outcomes."""

import importlib.util
import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "cli"))

from recordings import OOM, Recording, Snapshot, leaky, stack_at, train
from test_kinds import job
from trace_files import MIB, lifetimes

TRACES = ("clean", "troubled", "snapshot", "lifetimes")
# Each form of answer, with the exit status and the arguments of each outcome.
OUTCOMES = {
    "report": [
        *((int(trace == "troubled"), f"report {trace}") for trace in TRACES),
        (0, "report training"),
        (1, "report failed"),
    ],
    "report (ranks)": [(0, "report clean clean"), (1, "report clean troubled snapshot log")],
    "report (message)": [(1, "report log")],
    "report (added)": [(0, "report troubled --added")],
    "report (rendered)": [(0, "report clean --rendered"), (1, "report log --rendered")],
    "leaks (ranks)": [(0, "leaks clean clean"), (1, "leaks clean troubled log")],
    "leaks": [(int(trace in ("troubled", "snapshot")), f"leaks {trace}") for trace in TRACES],
    "diff": [(0, "diff troubled@2 troubled@end"), (0, "diff lifetimes snapshot")],
    "replay": [
        (0, "replay lifetimes"),
        (0, "replay snapshot --find-capacity --passes 2"),
        (1, "replay clean --capacity 4MiB"),
    ],
    "replay (compare)": [(0, "replay snapshot --compare")],
    "dry-run": [
        (0, "dry-run --gpu=t4 -- ./pretended 100"),
        (1, "dry-run --gpu=t4 -- ./pretended 30000"),
        (0, "dry-run --gpu=t4 --maximize=n=1..4 -- ./pretended 5000*n {n}"),
    ],
    "ps": [(0, "ps")],
    "top": [(0, "top --count 1")],
    "metrics": [(0, "metrics")],
    "check": [(0, "check --backend sim-plain")],
    "doctor": [(1, "doctor --python ./python")],
}
LOG = (
    "[rank1]: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has a total capacity of 8.00 "
    "GiB of which 1.00 GiB is free. Including non-PyTorch memory, this process has 7.00 GiB memory "
    "in use. Of the allocated memory 6.50 GiB is allocated by PyTorch, and 2.00 MiB is reserved by "
    "PyTorch but unallocated."
)
HOLDS_MEMORY = """
import tallyheap
tallyheap.commit_arena("cache", 1 << 20)
print("ready", flush=True)
input()
"""


def _troubled_trace():
    """It has a tagged leak and a cache that levels off, and then runs out of memory."""
    trace = Recording()

    def grow(step):
        trace.alloc(MIB, stack_at(25), tag="losses")
        if step <= 8:
            trace.alloc(MIB, stack_at(26))

    train(trace, 30, grow)
    trace.add(OOM, 1, trace.stack(stack_at(5)), 0, 1, 32 * MIB, 80 * MIB, 0, 0, 80 * MIB, 0, 0)
    return trace


def _write_traces(folder):
    (folder / "clean").write_bytes(train(Recording(), 10).content())
    (folder / "troubled").write_bytes(_troubled_trace().content())
    (folder / "snapshot").write_bytes(leaky(Snapshot()).content())
    (folder / "training").write_bytes(job(Snapshot()).content())
    (folder / "failed").write_bytes(job(Snapshot(), fails=(1, 2)).content())
    (folder / "log").write_text(LOG)
    (folder / "lifetimes").write_text(lifetimes((0, 2, MIB), (1, 3, MIB)))


def _write_python(folder):
    """A Python in which NumPy works, PyTorch is broken, and the other frameworks are missing."""
    (folder / "numpy").symlink_to(Path(importlib.util.find_spec("numpy").origin).parent)
    (folder / "torch.py").write_text("raise ImportError")
    command = shlex.join(["env", f"PYTHONPATH={folder}", sys.executable, "-S"])
    (folder / "python").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "python").chmod(0o755)
    job = Path(__file__).resolve().parents[1] / "dry_run/pretended_job.py"
    command = shlex.join([sys.executable, str(job)])
    (folder / "pretended").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / "pretended").chmod(0o755)


@contextmanager
def _process_on_the_board(build, environment):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDS_MEMORY],
        env=environment | {"PYTHONPATH": str(build / "python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield
        holder.communicate(b"\n")


def _ask(build, status, arguments, **options):
    name, *rest = arguments.split()
    command = [build / "bin" / "tallyheap", name, "--json", *rest]
    finished = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert finished.returncode == status, f"{arguments}: {finished.stdout}{finished.stderr}"
    return json.loads(finished.stdout)


def collect(build, forms=tuple(OUTCOMES)):
    """The documents of each form, one for each outcome."""
    with tempfile.TemporaryDirectory() as name:
        folder, build = Path(name), build.resolve()
        _write_traces(folder)
        _write_python(folder)
        (folder / "board").mkdir()
        environment = os.environ | {"TALLYHEAP_BOARD": f"{name}/board", "TALLYHEAP_CONF": ""}
        with _process_on_the_board(build, environment):
            return {
                form: [_ask(build, *case, cwd=folder, env=environment) for case in OUTCOMES[form]]
                for form in forms
            }
