"""The allocators that were built, and how to run a workload on one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers import STATUS_FILE

EXIT_OUT_OF_MEMORY = 3
OURS, PLAIN, DECLARED = "tallyheap", "tallyheap-plain", "tallyheap-declared"
DEFAULT, EXPANDABLE = "pytorch-default", "pytorch-expandable"
RMM, UMF, VMA = "rmm", "umf", "vma"
PYTORCH_MODES = DEFAULT, EXPANDABLE
BOTH_RULES = OURS, DECLARED

COMPARED = OURS, PLAIN, DECLARED, DEFAULT, EXPANDABLE, RMM, UMF, VMA
# What tallyheap's options cost. Those on the CPU take real memory, too much for most workloads.
ON_REQUEST = "cpu-front-door", "cpu-counted", "scoped", "tagged"
PROGRAMS = {PLAIN: "tallyheap", DEFAULT: "pytorch", EXPANDABLE: "pytorch"}


@dataclass(frozen=True)
class Allocator:
    name: str
    program: Path
    version: str | None
    deadline: float | None = None  # a run that outlasts it is killed, and raises TimeoutExpired

    def environment(self) -> dict[str, str]:
        kept = {key: value for key, value in os.environ.items() if not key.startswith("PYTORCH_")}
        return kept | {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{self.name == EXPANDABLE}"}

    def attempt(
        self, capacity: int, workload: Sequence[object], under: Sequence[str] = ()
    ) -> tuple[list[Any], bool]:
        """Returns each line of results, and False if the device then ran out of memory."""
        device = capacity, "plain" if self.name == PLAIN else "virtual"
        command = [str(word) for word in (*under, self.program, *device, *workload)]
        left = None if self.deadline is None else self.deadline - time.monotonic()
        try:
            done = subprocess.run(
                command, env=self.environment(), capture_output=True, text=True, timeout=left
            )
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")
        if done.returncode not in (0, EXIT_OUT_OF_MEMORY):
            sys.exit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
        return [json.loads(line) for line in done.stdout.splitlines()], done.returncode == 0

    def try_run(
        self, capacity: int, workload: Sequence[object], under: Sequence[str] = ()
    ) -> list[Any] | None:
        results, completed = self.attempt(capacity, workload, under)
        return results if completed else None

    def run(
        self, capacity: int, workload: Sequence[object], under: Sequence[str] = ()
    ) -> list[Any]:
        results = self.try_run(capacity, workload, under)
        if results is None:
            words = " ".join(map(str, workload))
            sys.exit(f"{self.name} ran out of {capacity:,} bytes on: {words}")
        return results


def find_allocators(build: Path, names: Sequence[str]) -> tuple[list[Allocator], dict[str, str]]:
    """Returns those that can run, and for each of the others the reason."""
    folder = build.resolve() / "bench"
    status_file = folder / STATUS_FILE
    statuses = json.loads(status_file.read_text()) if status_file.exists() else {}
    found, missing = [], {}
    for name in names:
        subject = PROGRAMS.get(name, name)
        program, status = folder / f"ops-{subject}", statuses.get(subject, {})
        if "missing" in status or not program.exists():
            missing[name] = status.get("missing", "not built: `make peers` builds it")
        else:
            found.append(Allocator(name, program, status.get("version")))
    return found, missing
