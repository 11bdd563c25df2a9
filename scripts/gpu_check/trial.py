"""One run of one part: its commands, their log and their common deadline."""

import contextlib
import os
import resource
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

from settings import Settings

# The first three keep streams from racing. The others would change what is being compared.
_DROPPED = (
    "ASCEND_LAUNCH_BLOCKING",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "PYTORCH_NPU_ALLOC_CONF",
    "PYTORCH_NO_NPU_MEMORY_CACHING",
    "TALLYHEAP_CONF",
    "TALLYHEAP_STANDIN",
    "MAKEFLAGS",
)
_SECONDS_TO_END = 5


class Ended(Exception):
    """The part cannot go on."""

    def __init__(self, outcome: str, reason: str) -> None:
        super().__init__(reason)
        self.outcome, self.reason = outcome, reason


class Finished(NamedTuple):
    status: int
    output: str


def require(condition: object, reason_to_skip: str) -> None:
    if not condition:
        raise Ended("skipped", reason_to_skip)


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Ends a command and all that it started. At SIGABRT, Python says where each thread is."""
    for stop in (signal.SIGABRT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, stop)
        # A process that is stuck in the driver never ends.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_SECONDS_TO_END)


def _dump_no_core() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Trial:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lines: list[str] = []
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, text: str) -> None:
        for line in text.splitlines():
            self.lines.append(line)
            print(line)

    def quote(self, text: str) -> None:
        """Logs text in which no line is to be taken for a check or a figure."""
        self.say("".join(f"  {line}\n" for line in text.splitlines()))

    def run(self, *command: str | Path, variables: Mapping[str, object] | None = None) -> None:
        """For a program that prints checks. If it skips them all, it may exit with 2."""
        status, output = self._run(command, variables, is_shown=True)
        words = {line.partition(" ")[0] for line in output.splitlines()}
        skipped_all = status == 2 and "skipped" in words and "passed" not in words
        if status != 0 and "failed" not in words and not skipped_all:
            how = f"signal {-status}" if status < 0 else f"status {status}"
            self.say(f"failed   {Path(command[0]).name} ended with {how}")

    def capture(
        self, *command: str | Path, variables: Mapping[str, object] | None = None
    ) -> Finished:
        """Leaves it to the caller to judge the output, and to log it."""
        return self._run(command, variables, is_shown=False)

    def _run(
        self,
        command: tuple[str | Path, ...],
        variables: Mapping[str, object] | None,
        is_shown: bool,
    ) -> Finished:
        environment = {key: text for key, text in os.environ.items() if key not in _DROPPED}
        environment |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        environment |= {key: str(each) for key, each in (variables or {}).items()}
        self.say(f"$ {shlex.join(map(str, command))}")
        chunks: list[bytes] = []
        # A file and not a pipe, which a process that outlives the command would keep open.
        with tempfile.NamedTemporaryFile("ab") as sink, open(sink.name, "rb") as source:
            child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
                preexec_fn=_dump_no_core,
            )
            try:
                while child.poll() is None and self.seconds < self.settings.seconds:
                    time.sleep(0.05)
                    self._follow(source, chunks, is_shown)
            finally:
                status = child.poll()
                _stop(child)
                self._follow(source, chunks, is_shown)
                output = b"".join(chunks).decode(errors="replace")
                if is_shown:
                    self.lines += output.splitlines()
                elif status is None:
                    self.quote(output)
        if status is None:
            name = Path(command[0]).name
            raise Ended("hung", f"{name} was stopped at the limit of {self.settings.seconds} s")
        return Finished(status, output)

    @staticmethod
    def _follow(source: IO[bytes], chunks: list[bytes], is_shown: bool) -> None:
        chunks.append(source.read())
        if is_shown:
            print(chunks[-1].decode(errors="replace"), end="")
