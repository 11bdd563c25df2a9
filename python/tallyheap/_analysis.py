"""`report`, `leaks` and `diff`, which ask the `tallyheap` program.

What only these calls need is imported by them, so that `import tallyheap` stays quick.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Union, overload

from tallyheap._library import PACKAGE, Error
from tallyheap._recording import Recording

if TYPE_CHECKING:
    from tallyheap.answers import Diff, JobLeaks, JobReport, Leaks, Report

File = Union[str, os.PathLike[str], Recording]

_PROGRAM = PACKAGE / "bin" / "tallyheap"
_STATUSES_OF_ANSWERS = (0, 1)


def _operand(file: File) -> str:
    name = os.fsdecode(file.path if isinstance(file, Recording) else file)
    return "./-" if name == "-" else name


def _check_recordings(files: Sequence[File]) -> None:
    for file in files:
        if isinstance(file, Recording):
            file._file.check()


def run_program(arguments: list[str]) -> tuple[str, str]:
    import subprocess

    # Under `tallyheap run`, the program's replays would be recorded as a part of the job.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("_TALLYHEAP_")}
    try:
        done = subprocess.run(
            [_PROGRAM, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            env=variables,
            check=False,
        )
    except OSError as error:
        raise Error(f"cannot start {_PROGRAM}: {error.strerror}") from error
    if done.returncode in _STATUSES_OF_ANSWERS and done.stdout:
        return done.stdout, done.stderr
    cause = done.stderr.strip().removeprefix("tallyheap: ")
    if done.returncode < 0 or not cause:
        cause = f"{_PROGRAM} ended with status {done.returncode} and no answer. {cause}".strip()
    raise Error(cause, "unsupported" if "left out of this build" in cause else "file")


def ask(
    command: list[str],
    files: Sequence[File],
    device: str | int | None = None,
    top: int | None = None,
    suffixes: Sequence[str] = (),
) -> Any:
    """The command's JSON. Its `text` starts with the warnings, as on a terminal."""
    import json

    options = [] if device is None else [f"--device={device}"]
    if top is not None:
        if operator.index(top) < 1:
            raise ValueError(f"top must be 1 or more, not {top}")
        options.append(f"--top={top:d}")
    operands = [_operand(file) for file in files]
    if suffixes:
        operands = [name + suffix for name, suffix in zip(operands, suffixes)]
    _check_recordings(files)
    printed, warnings = run_program([*command, "--rendered", *options, "--", *operands])
    _check_recordings(files)
    document = json.loads(printed)
    document["text"] = warnings + document["text"]
    return document


# `Any` stands for LogReport, so that callers with a trace need not rule it out.
@overload
def report(
    file: File, *, device: str | int | None = None, top: int | None = None
) -> Report | Any: ...
@overload
def report(
    file: File,
    second: File,
    /,
    *more: File,
    device: str | int | None = None,
    top: int | None = None,
) -> JobReport | Any: ...
def report(file: File, *more: File, device: str | int | None = None, top: int | None = None) -> Any:
    """What held the peak, and why memory ran out, as `tallyheap report` says it.

    One trace gives a Report, several files a JobReport, and logs alone a LogReport. `top` sets the
    rows of the text. The files are read once, now. Raises Error if they cannot be read.
    """
    from tallyheap import answers

    document = ask(["report"], [file, *more], device, top)
    if document.get("format") == "message":
        return answers._build(answers.LogReport, document)
    return answers._build(answers.JobReport if more else answers.Report, document)


@overload
def leaks(file: File, *, device: str | int | None = None, top: int | None = None) -> Leaks: ...
@overload
def leaks(
    file: File,
    second: File,
    /,
    *more: File,
    device: str | int | None = None,
    top: int | None = None,
) -> JobLeaks: ...
def leaks(file: File, *more: File, device: str | int | None = None, top: int | None = None) -> Any:
    """The lines whose memory grows from step to step, as `tallyheap leaks` says it."""
    from tallyheap import answers

    document = ask(["leaks"], [file, *more], device, top)
    return answers._build(answers.JobLeaks if more else answers.Leaks, document)


def _suffix(moment: int | str) -> str:
    if moment in ("peak", "end") or (type(moment) is int and moment > 0):
        return f"@{moment}"
    raise ValueError(f"a moment is 'peak', 'end' or a step from 1 on, not {moment!r}")


def diff(
    a: File,
    b: File,
    *,
    at: tuple[int | str, int | str] | None = None,
    device: str | int | None = None,
    top: int | None = None,
) -> Diff:
    """What each line holds at two moments, as `tallyheap diff` says it.

    `at` gives the moments of `a` and `b`: "peak", which is the default, "end", or the number of a
    step. A name such as "job.tally@2" does the same.
    """
    from tallyheap import answers

    if at is not None and (isinstance(at, str) or len(at) != 2):
        raise ValueError(f"at must be a pair of moments, not {at!r}")
    suffixes = [_suffix(moment) for moment in at or ()]
    made: Diff = answers._build(answers.Diff, ask(["diff"], [a, b], device, top, suffixes))
    return made
