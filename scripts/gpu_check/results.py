"""Reads a part's outcome and figures from its log.

Every program of the check prints one line for each thing that it tried, which starts with
`passed`, `failed` or `skipped`, and prints figures as Markdown tables.
"""

import re
from dataclasses import dataclass, field

from trial import Ended, Trial

# The conformance suite has two more words for a failure, and one for a pass that shows nothing.
_CHECK = re.compile(r"(passed|skipped|inconclusive|failed|crashed|hung) +(\S.*)")


@dataclass
class Result:
    part: str
    outcome: str  # passed, failed, skipped, hung or interrupted
    summary: str
    setup: dict[str, str]
    seconds: int = 0
    log: list[str] = field(default_factory=list)


def checks_in(log: list[str], *words: str) -> list[str]:
    found = filter(None, map(_CHECK.fullmatch, log))
    return [" ".join(check[2].split()) for check in found if check[1] in words]


def failures_in(log: list[str]) -> list[str]:
    return checks_in(log, "failed", "crashed", "hung")


def tables_in(log: list[str]) -> list[str]:
    return re.findall(r"(?:^\| .* \|\n){3,}", "".join(f"{line}\n" for line in log), re.MULTILINE)


def conclude(part: str, trial: Trial, ending: Ended | None, setup: dict[str, str]) -> Result:
    log = trial.lines
    passed, skipped, failed = checks_in(log, "passed"), checks_in(log, "skipped"), failures_in(log)
    counts = f"{len(passed)} passed, {len(failed)} failed, {len(skipped)} skipped"
    if inconclusive := checks_in(log, "inconclusive"):
        counts += f", {len(inconclusive)} inconclusive"
    if ending is not None and not (ending.outcome == "skipped" and failed):
        outcome, summary = ending.outcome, ending.reason
    elif failed:
        outcome, summary = "failed", counts
    elif passed:
        outcome, summary = "passed", counts
    elif skipped:
        outcome, summary = "skipped", skipped[0]
    else:
        outcome, summary = "failed", "it ended without having checked anything"
    return Result(part, outcome, summary, setup, round(trial.seconds), log)
