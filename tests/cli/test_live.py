"""ps, top and metrics, on a board that only each test's own processes use."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

MIB = 1 << 20
HOSTILE = 'a"b\\c\n\x1b[2J\x9b\u202e é}'
HOSTILE_SHOWN = r'a"b\c\x0a\x1b[2J\xc2\x9b\xe2\x80\xae é}'


@pytest.fixture(autouse=True)
def board(tmp_path, monkeypatch):
    folder = tmp_path / "board"
    folder.mkdir()
    monkeypatch.setenv("TALLYHEAP_BOARD", str(folder))
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    return folder


@pytest.fixture
def hold(program):
    started = []

    def start(*words):
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        holder = subprocess.Popen(
            [program.parents[1] / "tests" / "holder", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Under ASan, red zones would add to the sizes.
            env=os.environ | {"TALLYHEAP_CONF": "annotate:none"},
        )
        started.append(holder)
        assert holder.stdout.readline() == b"ready\n"
        return holder

    yield start
    for holder in started:
        holder.kill()
        holder.communicate()


@pytest.fixture
def pair(hold):
    """Two processes on card A, which is sim:0 to one and sim:1 to the other."""
    first = hold("trainer", "sim", "identity:A", 64 * MIB, "external", "window", 16 * MIB, "id", 3)
    second = hold("server", "sim", "identity:B", 32 * MIB, "sim", "identity:A", 32 * MIB)
    return first, second


@pytest.fixture(scope="session")
def promtool():
    path = shutil.which("promtool") or shutil.which("promtool", path=Path(sys.executable).parent)
    assert path, "promtool is missing: run `make promtool`"

    def check(text):
        command = [path, "check", "metrics"]
        return subprocess.run(command, input=text, text=True, capture_output=True).returncode

    return check


def rows_of(table):
    return [" ".join(line.split()) for line in table.splitlines()]


def test_a_process_shows_with_no_extra_call_until_it_ends(cli, hold, board):
    holder = hold("plain", "cpu", 32 * MIB)
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert (row["pid"], row["worker_id"], row["name"]) == (holder.pid, holder.pid, "plain")
    assert row["committed_bytes"] == row["footprint_bytes"] == 32 * MIB
    holder.communicate(b"\n")
    assert list(board.iterdir()) == []
    empty = json.loads(cli("ps", "--json").stdout)
    assert empty == {"processes": [], "devices": [], "total_footprint_bytes": 0}
    assert "No process" in cli("ps").stdout


def test_ps_adds_up_by_identity_and_forgets_the_killed(cli, pair):
    first, second = pair
    first.send_signal(signal.SIGSTOP)
    census = json.loads(cli("ps", "--json").stdout)
    assert census["total_footprint_bytes"] == 144 * MIB
    assert census["devices"] == [
        {"identity": "A", "committed_bytes": 96 * MIB, "footprint_bytes": 112 * MIB},
        {"identity": "B", "committed_bytes": 32 * MIB, "footprint_bytes": 32 * MIB},
    ]
    second.kill()
    second.wait()
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert (row["committed_bytes"], row["footprint_bytes"]) == (64 * MIB, 80 * MIB)
    assert {"name": "window", "kind": "external", "bytes": 16 * MIB} in row["devices"][0]["terms"]


def test_the_table_goes_by_device_process_and_term(cli, hold):
    busy = hold("trainer", "sim", "identity:A", 64 * MIB, "external", "window", 16 * MIB, "id", 3)
    idle = hold("idle", "id", 9)
    assert rows_of(cli("ps").stdout)[3:] == [
        "64.00 MiB 80.00 MiB A",
        f"{busy.pid} 3 64.00 MiB 80.00 MiB 80.00 MiB trainer, as sim:0",
        "64.00 MiB 64.00 MiB pools",
        "- 16.00 MiB external window",
        "(no device open)",
        f"{idle.pid} 9 0 B 0 B 0 B idle",
    ]


def test_names_stay_text_everywhere(cli, hold, promtool):
    hold(b"\x1b]0;) x\xff", "external", HOSTILE, 5, "external", b"\xc3(", 6)
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert row["name"] == "\x1b]0;) x\\xff"
    assert [term["name"] for term in row["devices"][0]["terms"][2:]] == [HOSTILE, r"\xc3("]
    table, metrics = cli("ps").stdout, cli("metrics").stdout
    for text in (table, metrics, cli("top", "--count", 1).stdout):
        assert text.replace("\n", "").isprintable()
    assert f"external {HOSTILE_SHOWN}\n" in table
    assert f"term={json.dumps(HOSTILE_SHOWN, ensure_ascii=False)}}} 5\n" in metrics
    assert promtool(metrics) == 0
    assert promtool(metrics.replace('\\"', '"')) != 0


def test_metrics_pass_promtool_and_carry_the_figures(cli, pair, promtool):
    text = cli("metrics").stdout
    assert promtool(text) == 0
    labels = f'pid="{pair[0].pid}",worker_id="3",process="trainer",device="sim:0",identity="A"'
    assert {
        "tallyheap_processes 2",
        f"tallyheap_committed_bytes{{{labels}}} {64 * MIB}",
        f"tallyheap_footprint_bytes{{{labels}}} {80 * MIB}",
        f'tallyheap_term_bytes{{{labels},kind="external",term="window"}} {16 * MIB}',
    } <= set(text.splitlines())
    assert cli("metrics", "--json").stdout == cli("ps", "--json").stdout


def test_names_that_look_alike_give_one_sample(cli, hold):
    hold("twins", "external", "\t", 1, "external", r"\x09", 2)
    assert re.findall(r'kind="external".* (\d+)', cli("metrics").stdout) == ["3"]


def test_metrics_replace_a_collectors_file_whole(cli, promtool, tmp_path):
    target = tmp_path / "collector" / "tallyheap.prom"
    target.parent.mkdir()
    target.write_text("old")
    with target.open() as earlier_reader:
        result = cli("metrics", "--output", target, umask=0o022)
        assert earlier_reader.read() == "old"
    assert (result.returncode, result.stdout) == (0, "")
    assert list(target.parent.iterdir()) == [target]
    assert target.stat().st_mode & 0o777 == 0o644
    assert "tallyheap_processes 0\n" in target.read_text()
    assert promtool(target.read_text()) == 0
    for bad, cause in ((target.parent, "not a regular file"), (target / "x", "Not a directory")):
        result = cli("metrics", "--output", bad)
        assert result.returncode == 2
        assert cause in result.stderr


def test_a_draft_left_by_a_run_with_the_same_pid_is_no_obstacle(program, tmp_path):
    target = tmp_path / "tallyheap.prom"
    script = 'touch "$1.$$.tmp" && exec "$0" metrics --output "$1"'
    subprocess.run(["sh", "-c", script, program, target], check=True)
    assert "tallyheap_processes 0\n" in target.read_text()


def test_top_follows_changes(program, hold):
    command = [program, "top", "--json", "--interval-ms", "10", "--count", "3000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
        totals = (json.loads(line)["total_footprint_bytes"] for line in top.stdout)
        assert next(totals) == 0
        holder = hold("late", "cpu", 32 * MIB)
        assert 32 * MIB in totals
        holder.kill()
        assert 0 in totals
        top.terminate()


def test_top_redraws_within_a_terminal_and_appends_elsewhere(cli, program, pair):
    assert cli("top", "--count", 2, "--interval-ms", 1).stdout == 2 * (cli("ps").stdout + "\n")
    screen, terminal = os.openpty()
    subprocess.run(["stty", "rows", "8", "cols", "60"], stdin=terminal, check=True)
    command = [program, "top", "--count", "2", "--interval-ms", "1"]
    subprocess.run(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(terminal)
    output = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            output += chunk
    before, first, second = output.decode().split("\x1b[H\x1b[2J")
    assert (before, first) == ("", second)
    assert len(first.splitlines()) == 7
    assert max(map(len, first.splitlines())) == 60
    assert "more: see 'tallyheap ps'" in first


@pytest.mark.parametrize("command", ["ps", "top", "metrics"])
def test_bad_usage_and_a_missing_board_are_errors(cli, command, board):
    stray = cli(command, "stray")
    board.rmdir()
    for result, cause in ((stray, "unexpected argument 'stray'"), (cli(command), str(board))):
        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr
