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
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def hold(program):
    started = []

    def start(*words, **variables):
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        holder = subprocess.Popen(
            [program.parents[1] / "tests" / "holder", *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Under ASan, red zones would add to the sizes.
            env=os.environ | {"TALLYHEAP_CONF": "annotate:none"} | variables,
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


def read_screen(screen, terminal):
    os.close(terminal)
    output = b""
    with open(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):
        while chunk := reader.read(4096):
            output += chunk
    return output.decode()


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
    listing = json.loads(cli("ps", "--json").stdout)
    assert listing["total_footprint_bytes"] == 144 * MIB
    assert listing["devices"] == [
        {"identity": name, "live_bytes": size, "committed_bytes": size, "footprint_bytes": total}
        for name, size, total in (("A", 96 * MIB, 112 * MIB), ("B", 32 * MIB, 32 * MIB))
    ]
    second.kill()
    second.wait()
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert (row["committed_bytes"], row["footprint_bytes"]) == (64 * MIB, 80 * MIB)
    assert {"name": "window", "kind": "external", "bytes": 16 * MIB} in row["devices"][0]["terms"]


def test_the_table_goes_by_device_process_and_term(cli, hold):
    busy = hold("trainer", "sim", "identity:A", 64 * MIB, "external", "window", 16 * MIB, "id", 3)
    assert rows_of(cli("ps").stdout)[2:] == [
        "PID WORKER LIVE COMMITTED FOOTPRINT PEAK DEVICE, COMMAND",
        "64.00 MiB 64.00 MiB 80.00 MiB A",
        f"{busy.pid} 3 64.00 MiB 64.00 MiB 80.00 MiB 80.00 MiB [sim:0] trainer: holder "
        + " ".join(busy.args[1:]),
        "64.00 MiB 64.00 MiB pools",
        "- 16.00 MiB external window",
    ]


def test_the_table_hides_what_holds_nothing_and_its_readers(cli, hold, program):
    hold("idle", "id", 9)
    hold("opened", "cpu", 0)
    assert cli("ps").stdout == "No process of this user holds memory in tallyheap.\n"
    hold("holder", "cpu", 0, "sim", "identity:A", 32 * MIB)
    with subprocess.Popen([program, "top", "--json"], stdout=subprocess.PIPE) as top:
        assert len(json.loads(top.stdout.readline())["processes"]) == 3
        rows = rows_of(cli("run", "--", program, "ps").stdout)
        top.terminate()
    assert rows[0].startswith("1 process, with a footprint of 32.00 MiB, and ")
    assert rows[2] == "PID LIVE COMMITTED FOOTPRINT PEAK DEVICE, COMMAND"
    assert [row.split()[-1] for row in rows[3:]] == ["A", str(32 * MIB), "pools"]
    assert "[sim:0] holder holder cpu" in rows[4]


def test_the_rank_comes_from_the_launcher(cli, hold, promtool):
    launchers = [
        ({"RANK": "0", "SLURM_PROCID": "5"}, 0),
        ({"OMPI_COMM_WORLD_RANK": "12"}, 12),
        ({"RANK": "first", "SLURM_PROCID": "7"}, 7),
        ({}, None),
    ]
    ranks = {hold("x", "cpu", 512, **variables).pid: rank for variables, rank in launchers}
    processes = json.loads(cli("ps", "--json").stdout)["processes"]
    assert {row["pid"]: row["rank"] for row in processes} == ranks
    assert all(row["live_bytes"] == 512 < row["committed_bytes"] for row in processes)
    table, metrics = cli("ps").stdout, cli("metrics").stdout
    for pid, rank in ranks.items():
        assert re.search(rf"{pid} +{'-' if rank is None else rank} +512 B ", table)
    shown = re.findall(r'tallyheap_process_rank{pid="(\d+)".*rank="(\d+)"} 1', metrics)
    assert {int(pid): int(rank) for pid, rank in shown}.items() <= ranks.items()
    assert (len(shown), promtool(metrics)) == (3, 0)


@pytest.mark.parametrize("shift", ["", "x"])
def test_a_long_command_line_is_cut_between_characters(cli, hold, shift):
    hold(shift + "é" * 2000, "cpu", 512)
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert re.fullmatch(r".*/holder x?é+\.\.\.", row["command"])


def test_names_stay_text_everywhere(cli, hold, promtool):
    hold(b"\x1b]0;) x\xff", "external", HOSTILE, 5, "external", b"\xc3(", 6)
    [row] = json.loads(cli("ps", "--json").stdout)["processes"]
    assert row["name"] == "\x1b]0;) x\\xff"
    assert [term["name"] for term in row["devices"][0]["terms"][2:]] == [HOSTILE, r"\xc3("]
    assert "\x1b[2J" in row["command"]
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
        f"tallyheap_live_bytes{{{labels}}} {64 * MIB}",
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
    before, first, second = read_screen(screen, terminal).split("\x1b[H\x1b[2J")
    assert (before, first) == ("", second)
    assert len(first.splitlines()) == 7
    assert max(map(len, first.splitlines())) == 60
    assert "more: see 'tallyheap ps'" in first


def test_ps_cuts_command_lines_to_the_terminal(program, hold):
    hold("holder", "external", "x" * 40, 1)
    screen, terminal = os.openpty()
    subprocess.run(["stty", "cols", "80"], stdin=terminal, check=True)
    subprocess.run([program, "ps"], stdout=terminal, check=True)
    [line] = (line for line in read_screen(screen, terminal).splitlines() if "holder" in line)
    assert len(line) == 80
    assert line.endswith("holder holder exte...")


@pytest.mark.parametrize("command", ["ps", "top", "metrics"])
def test_bad_usage_and_a_missing_board_are_errors(cli, command, board):
    stray = cli(command, "stray")
    board.rmdir()
    for result, cause in ((stray, "unexpected argument 'stray'"), (cli(command), str(board))):
        assert (result.returncode, result.stdout) == (2, "")
        assert cause in result.stderr
