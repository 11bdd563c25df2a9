"""What scripts/demo prints, with stubs in place of the build and of the program."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

DEMO = Path(__file__).resolve().parents[2] / "scripts" / "demo"
ANSWER = r"printf 'title\n\nIt does not fit on X\n\ntable\n'"


@pytest.fixture
def demo(tmp_path):
    def run(make="", dry_run=f"{ANSWER}; exit 1"):
        for name, body in {
            "scripts/install-packages": "echo unpacking",
            "bin/make": f"echo compiling; {make}",
            "build/bin/tallyheap": f'if [ "$1" = run ]; then echo summary >&2; else {dry_run}; fi',
        }.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "BUILD": ""}
        script = shutil.copy(DEMO, tmp_path / "scripts")
        return subprocess.run([script], env=environment, capture_output=True, text=True)

    return run


def test_it_prints_the_results_and_keeps_the_log_in_a_file(demo, tmp_path):
    done = demo()
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("It does not fit on X\n") == done.stdout.count("summary\n") == 2
    assert not {"unpacking", "compiling", "table"} & set(done.stdout.splitlines())
    assert (tmp_path / "build/demo/build.log").read_text() == "unpacking\ncompiling\n"


@pytest.mark.parametrize("step", ["make", "dry_run"])
def test_a_step_that_fails_shows_its_log_and_ends_the_demo(demo, step):
    done = demo(**{step: "echo the cause >&2; exit 2"})
    assert done.returncode == 1
    assert "the cause\n" in done.stderr and "The whole log is in build/demo/" in done.stderr
    assert "summary" not in done.stdout
