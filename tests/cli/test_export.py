import csv
import json
import os
import pickle
import pickletools
import resource

import pytest
from recordings import Recording, Snapshot, leaky, train
from test_memscope_reader import ROWS, dump
from test_report import failing_job
from trace_files import MIB, lifetimes, mid_run_snapshot

VIEWER_OPCODES = {
    "PROTO",
    "STOP",
    "MARK",
    "BININT",
    "BININT1",
    "LONG1",
    "NEWTRUE",
    "NEWFALSE",
    "BINUNICODE",
    "EMPTY_LIST",
    "APPEND",
    "APPENDS",
    "EMPTY_DICT",
    "SETITEMS",
    "TUPLE2",
    "LONG_BINPUT",
    "BINGET",
    "LONG_BINGET",
}
TRACES = {
    "recording": leaky(Recording()),
    "snapshot": leaky(Snapshot()),
    "mid-run": pickle.dumps(mid_run_snapshot()),
    "pending": failing_job(MIB, actions=["free_requested"]),
    "lifetimes": lifetimes((0, 3, 1000), (1, 2, 0), (2, 9, MIB)),
    "msmemscope": dump(ROWS),
}
for_each_trace = pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)


@pytest.fixture
def export(cli, save, tmp_path):
    def run(trace, name):
        done = cli("export", save(trace), tmp_path / name)
        assert (done.returncode, done.stdout) == (0, ""), done.stderr
        return tmp_path / name

    return run


@pytest.fixture
def report(cli):
    return lambda path: json.loads(cli("report", path, "--json").stdout)


@for_each_trace
def test_a_snapshot_keeps_the_viewers_rules_and_the_answers(export, report, save, trace):
    path = export(trace, "out.pickle")
    assert {op.name for op, _, _ in pickletools.genops(path.read_bytes())} <= VIEWER_OPCODES
    for segment in pickle.loads(path.read_bytes())["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            address += block["size"]
        assert address == segment["address"] + segment["total_size"]
    before, after = report(save(trace)), report(path)
    assert after["warnings"] == []
    assert after["peak_requested_bytes"] == before["peak_requested_bytes"]
    assert bool(after["oom"]) == bool(before["oom"])
    assert after["leaks"] == before["leaks"]


@for_each_trace
def test_csv_is_a_lifetimes_file_with_the_same_peak(export, report, save, trace):
    assert (
        report(export(trace, "out.csv"))["peak_requested_bytes"]
        == report(save(trace))["peak_requested_bytes"]
    )


@for_each_trace
def test_perfetto_counters_follow_the_trace(export, report, save, trace):
    events = json.loads(export(trace, "out.json").read_text())["traceEvents"]
    expected = report(save(trace))
    counts = [event for event in events if event["name"] == "requested"]
    assert max(event["args"]["bytes"] for event in counts) == expected["peak_requested_bytes"]
    assert [event["ts"] for event in counts] == sorted(event["ts"] for event in counts)
    assert sum(event["ph"] == "X" for event in events) == expected["steps"]
    assert any(event["ph"] == "i" for event in events) == bool(expected["oom"])


NAMES = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "007", "1/2", 'a"b,c\r\n=1', "größe"]


def test_names_stay_text(export):
    trace = Recording()
    for name in NAMES:
        trace.alloc(512, ((f"{name}.py", 1, "f"),), tag=name)
    with export(trace, "out.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    assert [row["tag"] for row in rows] == ["'" + name.replace("\t", " ") for name in NAMES[:8]] + [
        'a"b,c  =1',
        "größe",
    ]
    assert all(row["site"][0] == "'" or row["site"][0].isalpha() for row in rows)
    names = [
        event["name"] for event in json.loads(export(trace, "out.json").read_text())["traceEvents"]
    ]
    assert 'site 09: a"b,c\r\n=1.py:1 in f' in names


WRITERS = {
    "export": lambda source, target: ["export", source, target, "--format=csv"],
    "page": lambda source, target: ["report", source, "--html", target],
}
for_each_writer = pytest.mark.parametrize("command", WRITERS.values(), ids=WRITERS)


@for_each_writer
def test_the_input_is_never_overwritten(cli, save, tmp_path, command):
    source = save(TRACES["lifetimes"])
    os.link(source, tmp_path / "hard")
    (tmp_path / "soft").symlink_to(source)
    for target in (source, tmp_path / "hard", tmp_path / "soft"):
        done = cli(*command(source, target))
        assert (done.returncode, "it is the input" in done.stderr) == (2, True)
    with source.open() as redirected:
        assert cli(*command("-", source), stdin=redirected).returncode == 2
    assert source.read_text() == TRACES["lifetimes"]


@for_each_writer
def test_a_failed_write_keeps_the_older_file(cli, save, tmp_path, command):
    source, target = save(train(Recording(), 50)), save("older", "out.html")
    done = cli(
        *command(source, target),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (done.returncode, "File too large" in done.stderr) == (2, True)
    assert (target.read_text(), sorted(tmp_path.iterdir())) == ("older", [target, source])
    assert "No such file" in cli(*command(source, tmp_path / "absent" / "out")).stderr
    assert cli(*command(source, target)).returncode == 0
    assert cli(*command(source, "-")).stdout == target.read_text()


def test_the_format_has_to_be_known(cli, save):
    assert "--format" in cli("export", save(TRACES["lifetimes"]), "out.txt").stderr
    assert "not 'xml'" in cli("export", save(TRACES["lifetimes"]), "-", "--format=xml").stderr


@pytest.mark.parametrize("trace", TRACES.values(), ids=TRACES)
def test_a_page_without_a_name_does_not_replace_the_first_rank(cli, save, trace):
    ranks = [save(trace, f"rank{rank}") for rank in range(2)]
    done = cli("report", "--html", *ranks)
    assert (done.returncode, "it is a trace" in done.stderr) == (2, True)
    assert ranks[0].read_bytes() == ranks[1].read_bytes()
    page = ranks[0].with_name("page.html")
    assert cli("report", ranks[0], "--html", page).returncode < 2
    assert cli("report", ranks[0], "--html", page).returncode < 2


def test_a_page_without_a_name_does_not_replace_the_log_of_a_job(cli, save):
    log, trace = save("epoch 1: loss 2.3\n", "job.log"), save(train(Recording(), 3), "job.tally")
    done = cli("report", "--html", log, trace)
    assert (done.returncode, "it is not a page" in done.stderr) == (2, True)
    assert log.read_text() == "epoch 1: loss 2.3\n"
    page = save("", "page")
    assert [cli("report", trace, "--html", page).returncode for _ in range(2)] == [0, 0]
