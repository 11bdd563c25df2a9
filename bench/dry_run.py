"""What two training steps of a 7B model cost the host in a dry run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from pages import add_docs_argument, update_docs
from report import Report, Table, add_build_argument, cell
from verdicts import AT_MOST, Target, target_table

GIB, TOKENS, STEPS, ROUNDS = 1 << 30, 2048, 2, 3
IMPORTS = """
import os, torch, torch._dynamo
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM
"""
# LlamaConfig's defaults are the shape of Llama 2 7B.
JOB = f"""{IMPORTS}
with torch.device(os.environ["PLACE"]):
    model = AutoModelForCausalLM.from_config(LlamaConfig(), dtype=torch.bfloat16)
model.cuda()
optimizer = torch.optim.AdamW(model.parameters())
while True:
    tokens = torch.randint(32000, (1, {TOKENS})).cuda()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    print(loss.item())
    optimizer.step()
    optimizer.zero_grad()
"""
PLACES = {"cuda": "Built on the device", "cpu": "Built on the CPU, then moved"}


class Cost(NamedTuple):
    seconds: float
    resident_gib: float
    output: str


def cost_of(command: list[str], **variables: str) -> Cost:
    """The memory is the peak of the largest process, which waiting for the command hands up."""
    started = time.monotonic()
    with subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return Cost(time.monotonic() - started, usage.ru_maxrss * 1024 / GIB, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_build_argument(parser)
    add_docs_argument(parser)
    arguments = parser.parse_args()
    dry_run = [str(arguments.build / "bin/tallyheap"), "dry-run", "--json", "--gpu", "a100-80"]
    dry_run += ["--steps", str(STEPS), "--", sys.executable, "-c", JOB]
    # It leaves as abruptly as the job, since tearing Python down is no part of importing.
    imports = [sys.executable, "-c", f"{IMPORTS}os._exit(0)"]
    cost_of(dry_run, PLACE="cuda")  # the first one builds the observer
    rounds = [
        {"": cost_of(imports)} | {place: cost_of(dry_run, PLACE=place) for place in PLACES}
        for _ in range(ROUNDS)
    ]
    rows, targets = [], []
    for place, title in {"": "The imports alone", **PLACES}.items():
        seconds = statistics.median(each[place].seconds for each in rounds)
        resident = max(each[place].resident_gib for each in rounds)
        peak = json.loads(rounds[0][place].output)["peak_requested_bytes"] / GIB if place else None
        rows.append([title, cell(seconds, 1), cell(resident, 2), cell(peak, 2)])
        beyond = statistics.median(each[place].seconds - each[""].seconds for each in rounds)
        if place:
            targets += [
                Target(f"{title}: host GiB", resident.__float__, AT_MOST, 1.5, 2),
                Target(f"{title}: seconds beyond the imports", beyond.__float__, AT_MOST, 5, 1),
            ]
    report = Report()
    report.show(Table("dry-run", ["Run", "Seconds", "Host GiB", "Device peak, GiB"], rows))
    report.show(target_table("dry-run-targets", targets))
    if arguments.update_docs:
        update_docs(report.tables)


if __name__ == "__main__":
    main()
