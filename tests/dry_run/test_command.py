"""The command's own logic: verdicts, the search, and ending without a verdict."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from stand_in import BUILD, PROGRAM

PRETENDED = Path(__file__).resolve().with_name("pretended_job.py")
MIB = 1 << 20
CARD = ["--capacity", "10000MiB", "--margin", "1000MiB"]


@pytest.mark.parametrize(
    ("peak", "verdict"),
    [(9000, "fits"), (9001, "too_close"), (10000, "too_close"), (10001, "does_not_fit")],
)
def test_the_verdict_turns_at_the_margin_and_at_the_capacity(dry_run, peak, verdict):
    answer = dry_run(PRETENDED, peak, flags=CARD, status=int(verdict != "fits")).answer
    assert answer["verdict"] == verdict
    assert answer["peak_requested_bytes"] == peak * MIB
    assert (answer["capacity_bytes"], answer["margin_bytes"]) == (10000 * MIB, 1000 * MIB)
    assert (answer["oom"] is not None) == (verdict == "does_not_fit")
    assert answer["needed_bytes"] == (None if verdict == "fits" else peak * MIB)


def test_a_larger_process_does_not_hide_a_smaller_ones_failure(dry_run):
    answer = dry_run(PRETENDED, 100, flags=CARD, status=1, HIDES=1).answer
    assert "1 request failed and the program went on" in answer["summary"][0]
    command = ["sh", "-c", f"{sys.executable} {PRETENDED} 100; exit 3"]
    finished = dry_run.command("--gpu=t4", "--", *command, status=2, HIDES=1)
    assert "status 3, some time after a request for GPU memory had failed" in finished.stderr


def test_another_card_is_judged_with_its_own_margin(dry_run):
    # The H100 is a little smaller than this A100, and its margin is larger.
    assert "--gpu a100-80" in dry_run(PRETENDED, 80100, status=1).answer["summary"][2]


def test_the_dry_runs_own_frames_are_no_site_wherever_it_is_installed(dry_run):
    assert "holds the most is train.py:2" in dry_run(PRETENDED, 100).answer["summary"][1]


def test_the_text_leads_with_the_verdict_and_escapes_the_programs_words(dry_run):
    command = [PROGRAM, "dry-run", "--gpu=T4", "--", sys.executable, PRETENDED, "30000"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 1
    lines = finished.stdout.splitlines()
    assert lines[2].startswith("It does not fit on Tesla T4 (14.56 GiB): it needs about 29.30 GiB")
    assert "a request for 29.30 GiB fails at train.py:2" in lines[3] and "--gpu 5090" in lines[4]
    assert "pretended" in finished.stdout and "\x1b" not in finished.stdout


@pytest.mark.parametrize(
    ("expression", "most_runs"),
    [
        ("500 + 37 * n", 5),
        ("max(6000, 3000 + 55 * n)", 6),
        ("200 + n + n * n / 7", 7),
        ("100 + 1500 * ((n + 63) // 64)", 17),
        ("2 ** (n / 25) + 100", 17),
        ("100 + n", 2),
    ],
)
def test_the_search_finds_the_largest_value_in_few_runs(dry_run, expression, most_runs):
    finished = dry_run(PRETENDED, expression, "{n}", flags=[*CARD, "--maximize", "n=1..512"])
    largest = max(n for n in range(1, 513) if int(eval(expression)) <= 9000)
    search = finished.answer["maximize"]
    assert search["value"] == largest
    assert search["bounded_by"] == ("range" if largest == 512 else "memory")
    assert len(search["runs"]) <= most_runs
    assert finished.answer["peak_requested_bytes"] == int(eval(expression, {"n": largest})) * MIB
    assert f"n={largest}: fits" in finished.stderr


def test_a_search_tells_an_error_from_a_full_card(dry_run):
    flags = [*CARD, "--maximize", "n=1..64"]
    search = dry_run(PRETENDED, "100 if n < 20 else 1 / 0", "{n}", flags=flags).answer["maximize"]
    assert (search["value"], search["bounded_by"]) == (19, "error")
    answer = dry_run(PRETENDED, "20000", "{n}", flags=flags, status=1).answer
    assert (answer["maximize"]["value"], answer["verdict"]) == (None, "does_not_fit")
    assert "ZeroDivisionError" in dry_run(PRETENDED, "1 / 0", "{n}", flags=flags, status=2).stderr


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("pass", "no Python process imported PyTorch"),
        ("raise SystemExit(3)", "ended with status 3"),
        ("import os; os.abort()", "died of a signal"),
        ("import os; os.kill(os.getpid(), 9)", "lack of host memory"),
        ("import time; kept = b'x' * (200 << 20); time.sleep(600)", "host memory ran short"),
    ],
)
def test_no_verdict_without_a_whole_run(dry_run, code, cause):
    finished = dry_run(code, flags=["--host-limit", "150MiB"], status=2)
    assert finished.answer is None and cause in finished.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-- true", "name a card with --gpu: t4, l4"),
        ("--gpu v100 -- true", "unknown GPU 'v100'"),
        ("--gpu t4", "name a program"),
        ("--gpu t4 -- no-such-program", "cannot run 'no-such-program'"),
        ("--gpu t4 --allocator jemalloc -- true", "pytorch or tallyheap"),
        ("--gpu t4 --maximize n=9..1 -- echo {n}", "a range such as"),
        ("--gpu t4 --maximize n=1..9 -- echo {m}", "no argument of the program has {n}"),
        ("--gpu t4 --record train.py -- true", "not a trace"),
        ("--gpu t4 --html train.py -- python train.py", "train.py"),
        ("--gpu t4 --html train.py -- true", "not a page"),
        ("--gpu t4 --html none/page.html -- true", "No such file"),
    ],
)
def test_bad_usage(dry_run, arguments, cause):
    Path("train.py").write_text("print(1)")
    assert cause in dry_run.command(*arguments.split(), status=2).stderr
    assert Path("train.py").read_text() == "print(1)"


def test_a_signal_ends_the_run_and_leaves_no_process_or_file(tmp_path):
    script = "setsid sleep 600 & echo $!; exec sleep 600"
    command = [PROGRAM, "dry-run", "--gpu=t4", "--", "sh", "-c", script]
    variables = os.environ | {"TMPDIR": str(tmp_path), "TALLYHEAP_BOARD": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as run:
        orphan = int(run.stdout.readline())
        time.sleep(0.1)
        run.terminate()
        assert run.wait() == -signal.SIGTERM
    assert not Path(f"/proc/{orphan}").exists()
    assert list(tmp_path.iterdir()) == []


def test_a_process_that_cannot_be_set_up_stops_the_run(dry_run, tmp_path):
    (tmp_path / "torch.py").write_text("")
    finished = dry_run("import torch; print('went on')", status=2)
    assert "cannot be set up" in finished.stderr and "went on" not in finished.stderr


def test_nothing_runs_without_the_guard(tmp_path):
    package = tmp_path / "tallyheap"
    shutil.copytree(BUILD / "lib", package / "lib", ignore=shutil.ignore_patterns("*guard*", "*.a"))
    for folder in "bin", "_boot":
        (package / folder).mkdir()
    command = [shutil.copy(PROGRAM, package / "bin"), "dry-run", "--gpu=t4", "--", "echo", "ran"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert "libtallyheap_guard.so" in finished.stderr
