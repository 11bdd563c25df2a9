"""Checks what `report` infers and advises against real programs.

Each job is recorded by tallyheap and as a plain snapshot. The kinds inferred from the snapshot are
compared with those that the recording states. Then each piece of advice is followed, and its saving
is compared with the fall of the peak on PyTorch's own allocator.

Without a GPU, run it through tests/torch_cuda/standin.py.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from report import add_build_argument, cell, print_table, run

MIB = 1 << 20
SOURCES = ("recorded", "snapshot")
JOBS = (
    "transformer",
    "transformer+autocast",
    "transformer+fused_attention",
    "transformer+checkpointing",
    "transformer+inference",
    "transformer+accumulating",
    "transformer+late",
    "transformer+autocast+native",
    "convnet",
    "perceptron",
    "perceptron+sgd",
    "llama",
    "llama+lower_precision",
    "llama+fused_attention+autocast",
    "gpt2",
    "gpt2+fused_attention",
    "bert",
    "bert+small+fused_attention",
    "opt",
    "opt+checkpointing+autocast",
    "qwen3",
    "qwen3+lower_precision+fused_attention",
    "gpt_neox+autocast",
    "gpt_neox+inference",
    "distilbert+small",
    "bloom",
    # No rule was written or corrected with these in view.
    "mistral",
    "phi+autocast",
    "gemma+small",
    "gptj+inference",
    "falcon",
    "roberta+autocast",
    "electra+checkpointing",
)


@dataclass
class Trial:
    job: str
    change: str
    advised: dict[str, int]  # by source
    saved: int


class Trials:
    def __init__(
        self, build: Path, folder: Path, jobs: Iterable[str], variables: Mapping[str, str]
    ) -> None:
        self.variables = {**os.environ, **variables, "PYTHONPATH": str(build / "python")}
        self.build, self.folder, self.jobs = build, folder, list(jobs)
        self.make(f"{job}+{source}" for job in self.jobs for source in SOURCES)
        self.reports = {
            job: {source: self.report(f"{job}+{source}") for source in SOURCES} for job in self.jobs
        }

    def make(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if not (self.folder / name).exists()]:
            script = Path(__file__).with_name("advice_jobs.py")
            run([sys.executable, str(script), str(self.folder), *missing], self.variables)

    def report(self, name: str) -> Any:
        command = [str(self.build / "bin/tallyheap"), "report", "--json", str(self.folder / name)]
        return json.loads(run(command).stdout)

    def kinds(self, job: str, source: str) -> dict[str, int]:
        return {row["kind"]: row["bytes"] for row in self.reports[job][source]["peak"]["kinds"]}

    def misplaced(self, job: str) -> float:
        """The share of the peak that would have to change its kind for the two to agree."""
        stated, inferred = (self.kinds(job, source) for source in SOURCES)
        return sum(abs(stated[kind] - inferred[kind]) for kind in stated) / 2 / sum(stated.values())

    def follow_advice(self) -> list[Trial]:
        advised: dict[tuple[str, str], dict[str, int]] = {}
        for job, reports in self.reports.items():
            for source, report in reports.items():
                for piece in report["advice"]:
                    advised.setdefault((job, piece["change"]), {})[source] = piece["bytes"]
        self.make(f"{job}+{change}" for job, change in advised)
        trials = []
        for (job, change), figures in advised.items():
            before = self.reports[job]["snapshot"]["peak_requested_bytes"]
            after = int((self.folder / f"{job}+{change}").read_text())
            trials.append(Trial(job, change, figures, before - after))
        return trials


def advised_cell(trial: Trial, source: str) -> str:
    if source not in trial.advised:
        return "-"
    error = f"{trial.advised[source] / trial.saved - 1:+.0%}" if trial.saved > 0 else "wrong"
    return f"{cell(trial.advised[source] / MIB)} ({error})"


def print_results(trials: Trials) -> None:
    kinds = list(trials.kinds(trials.jobs[0], "recorded"))
    print("MiB at the peak, as stated / as inferred\n")
    print_table(
        ["Job", *kinds, "Misplaced"],
        (
            [
                job,
                *(
                    " / ".join(cell(trials.kinds(job, source)[kind] / MIB) for source in SOURCES)
                    for kind in kinds
                ),
                f"{trials.misplaced(job):.1%}",
            ]
            for job in trials.jobs
        ),
    )
    print_table(
        ["Job", "Change", "Saved, MiB", "From the recording", "From the snapshot"],
        (
            [
                trial.job,
                trial.change,
                cell(trial.saved / MIB),
                *(advised_cell(trial, source) for source in SOURCES),
            ]
            for trial in trials.follow_advice()
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    parser.add_argument("--keep", type=Path, help="a folder for the traces, which are used again")
    parser.add_argument("jobs", nargs="*", default=JOBS, help="such as llama+autocast")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        print_results(Trials(options.build.resolve(), folder, options.jobs, {}))


if __name__ == "__main__":
    main()
