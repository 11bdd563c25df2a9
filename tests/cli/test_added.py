"""`report --added`, and `--rendered`."""

import json

import pytest
from recordings import EARLIER, Recording, Snapshot, leaky, stack_at
from trace_files import MIB


def test_freeing_an_earlier_block_makes_no_room(cli, save):
    trace = Recording()
    earlier = trace.alloc(50 * MIB, flags=EARLIER)
    trace.alloc(7 * MIB, flags=EARLIER)
    trace.alloc(MIB, stack_at(1))
    trace.free(earlier)
    trace.free(trace.alloc(4 * MIB, stack_at(2)))
    trace.alloc(2 * MIB, stack_at(3))
    path = save(trace)
    [device] = json.loads(cli("report", path, "--added", "--json").stdout)["devices"]
    assert (device["peak_bytes"], device["kept_bytes"]) == (5 * MIB, 3 * MIB)
    lines = {key: [row["frames"][0]["line"] for row in device[key]] for key in ("sites", "kept")}
    assert lines == {"sites": [2, 1], "kept": [3, 1]}
    assert "added 5.00 MiB at most, and kept 3.00 MiB" in cli("report", path, "--added").stdout


def test_earlier_blocks_alone_are_no_device(cli, save):
    trace = Recording()
    trace.alloc(MIB, flags=EARLIER)
    assert json.loads(cli("report", save(trace), "--added", "--json").stdout)["devices"] == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (leaky(Recording()).content()[:-9], "cut off"),
        (leaky(Snapshot()).content(), "not a tallyheap recording"),
    ],
    ids=["cut", "snapshot"],
)
def test_what_cannot_tell_is_refused(cli, tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    done = cli("report", tmp_path / "file", "--added")
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.parametrize(
    ("command", "count"), [("report", 1), ("report", 2), ("leaks", 1), ("leaks", 2), ("diff", 2)]
)
def test_rendered_holds_the_three_forms(cli, save, command, count):
    files = [save(leaky(Recording()))] * count
    whole = json.loads(cli(command, *files, "--rendered").stdout)
    assert whole.pop("text") == cli(command, *files).stdout
    page = None if command == "diff" else cli("report", *files, "--html", "-").stdout
    assert whole.pop("page") == page
    assert whole == json.loads(cli(command, *files, "--json").stdout)
