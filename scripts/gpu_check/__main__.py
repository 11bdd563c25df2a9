"""Runs the chosen parts, and brings the report up to date after each."""

import os
import signal
import sys
import traceback

import machine
from parts import PARTS
from report import Report, outcome_of
from results import Result, conclude
from settings import Settings, read_settings
from trial import Ended, Trial


def run_part(name: str, settings: Settings, setup: dict[str, str]) -> Result:
    trial = Trial(settings)
    ending = None
    try:
        PARTS[settings.kind][name](trial)
    except Ended as ended:
        ending = ended
    except (KeyboardInterrupt, SystemExit):
        ending = Ended("interrupted", "the check was stopped from outside")
    except Exception as error:  # the other parts and the report are still of use
        trial.say(traceback.format_exc())
        ending = Ended("failed", f"the check itself broke: {error!r}")
    return conclude(name, trial, ending, setup)


def main() -> int:
    settings = read_settings(PARTS)
    os.chdir(machine.CHECKOUT)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: sys.exit(1))
    try:
        report = Report(settings.report, settings.kind, list(PARTS[settings.kind]))
    except (OSError, ValueError) as error:
        print(f"Nothing was checked: cannot use {settings.report}: {error}", file=sys.stderr)
        return 2
    setup = machine.describe(settings.kind, settings.on_standin)
    outcomes = set()
    for name in settings.parts:
        print(f"\n== {name}")
        # This is what stays if the check is killed, or the machine goes down.
        report.add(Result(name, "interrupted", "it started and never ended", setup))
        result = run_part(name, settings, setup)
        report.add(result)
        print(f"== {name}: {outcome_of(result)}. {result.summary}")
        outcomes.add(result.outcome)
        if result.outcome == "interrupted":
            break
    print(f"\n{report.overview()}\nThe report is {settings.report} (see docs/hardware.md).")
    if outcomes - {"passed", "skipped"}:
        return 1
    return 0 if "passed" in outcomes else 2


sys.exit(main())
