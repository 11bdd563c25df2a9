"""`tallyheap.report`, `leaks` and `diff`, and the report on a recording."""

import pickle
import runpy
import textwrap

import pytest

CUDA_PINNED = 6
MATCHES_THE_JSON = """
import dataclasses, json, subprocess, types, typing
import pandas
from tallyheap import answers
from tallyheap._analysis import _PROGRAM

filled = set()

def compare(value, hint, raw, where):
    if typing.get_origin(hint) is types.UnionType:
        if raw is None:
            assert value is None, where
            return
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is list:
        for item, raw_item in zip(value, raw, strict=True):
            compare(item, typing.get_args(hint)[0], raw_item, where)
        return
    assert type(value) is hint, (where, value, hint)
    if not dataclasses.is_dataclass(hint):
        assert value == raw, where
        return
    hints = typing.get_type_hints(hint)
    names = {field.name for field in dataclasses.fields(hint)}
    assert set(raw) <= names, f"answers.{hint.__name__} lacks {set(raw) - names}"
    filled.update((hint.__name__, name) for name in raw)
    for name in names:
        compare(getattr(value, name), hints[name], raw.get(name), f"{where}.{name}")

for line in CASES:
    command, *files = line.split()
    def cli(*flags):
        return subprocess.run([_PROGRAM, *line.split(), *flags], capture_output=True, text=True)
    answer = getattr(tallyheap, command)(*files)
    compare(answer, type(answer), json.loads(cli("--json").stdout), line)
    shown = cli()
    assert f"{answer}\\n" == shown.stderr + shown.stdout and repr(answer) == str(answer)
    assert len(pandas.DataFrame(answer.rows())) == len(answer.rows())
    assert {type(v) for row in answer.rows() for v in row.values()} <= {
        int, float, bool, str, type(None)}

declared = {(name, field.name) for name in answers.__all__
            for field in dataclasses.fields(getattr(answers, name))}
assert declared == filled, f"no answer has {sorted(declared - filled)}"
"""
RECORDS_A_HOLDER = """
import ctypes, numpy
from tallyheap._native import record_keeper
tallyheap.numpy.install()
kept = []
with tallyheap.record("kept"):
    for _ in range(10):
        kept.append(numpy.empty(1000))
        record_keeper(kept[-1].ctypes.data, b"a list")
        tallyheap.step()
"""


@pytest.fixture
def cases(checkout, tmp_path, monkeypatch):
    """Writes the files of the API baseline, and gives its command lines."""
    monkeypatch.syspath_prepend(checkout / "tests" / "cli")
    baseline = runpy.run_path(checkout / "tests" / "structure" / "json_answers.py")
    baseline["_write_traces"](tmp_path)
    lines = [line for outcomes in baseline["OUTCOMES"].values() for _, line in outcomes]
    return [x for x in lines if x.split()[0] in ("report", "leaks", "diff") and "--" not in x]


def test_every_field_is_a_key_of_the_json_with_its_type(python, cases, tmp_path):
    import recordings

    rare = recordings.Recording()
    rare.add(recordings.OPEN, 2, rare.string("cuda-pinned"), CUDA_PINNED, 0)
    rare.alloc(4096, pool=2)
    recordings.train(rare, 4)
    (tmp_path / "rare").write_bytes(rare.content())
    graph = recordings.leaky(recordings.Snapshot()).data()
    for segment in graph["segments"]:
        segment["segment_pool_id"] = (0, 1)
    (tmp_path / "graph").write_bytes(pickle.dumps(graph))
    cases += ["leaks kept", "report rare", "report graph"]
    python(f"{RECORDS_A_HOLDER}\nCASES = {cases!r}\n{MATCHES_THE_JSON}")


def test_options_rows_and_errors(python, cases, tmp_path):
    import recordings

    trace = recordings.train(recordings.Recording(), 4)
    trace.flush()
    (tmp_path / "cut").write_bytes(recordings.train(trace, 1).content())
    python("""
        import os, pathlib, shutil, pandas
        report = tallyheap.report(pathlib.Path("troubled"), top=1)
        assert "more; see --top" in str(report) and len(report.rows()) > 1
        table = pandas.DataFrame(report.rows())
        assert list(table) == ["site", "bytes", "blocks", "file", "line", "function"]
        assert table.bytes.sum() == report.peak_requested_bytes
        assert list(pandas.DataFrame(report.peak.kinds)) == ["kind", "bytes", "blocks"]
        assert tallyheap.leaks("troubled").rows()[0]["line"] == 25
        steps = tallyheap.diff("troubled", "troubled", at=(10, 12))
        assert steps.change_bytes == 2 << 20
        assert steps == tallyheap.diff("troubled@10", "troubled@12")
        assert str(tallyheap.report("clean", "troubled").files[1]).startswith(report.summary[0])

        for name in ("-", "--json", os.fsdecode(b"\\xff\\x1b")):
            shutil.copy("troubled", name)
            again = tallyheap.report(name)
            os.remove(name)
            assert again.peak == report.peak and "<iframe" in again._repr_html_()
            assert "\\x1b" not in str(again)

        pathlib.Path("cut").write_bytes(pathlib.Path("cut").read_bytes()[:-3])
        assert "warning: the trace is cut off" in str(tallyheap.report("cut"))
        pathlib.Path("prose").write_text("hello")
        for call, cause in [
            (lambda: tallyheap.report("missing"), "^missing: .*No such file"),
            (lambda: tallyheap.leaks("prose"), "not a trace"),
            (lambda: tallyheap.report("clean", device="npu:3"), "nothing on device npu:3"),
            (lambda: tallyheap.diff("clean", "clean", at=(1, 99)), "no step 99"),
        ]:
            with raises(tallyheap.Error, match=cause) as caught:
                call()
            assert caught.value.status == "file"
        for at in (0, "end"), "ab", (1, 2, 3), (True, 1):
            with raises(ValueError):
                tallyheap.diff("clean", "clean", at=at)
        with raises(ValueError, match="top"):
            tallyheap.leaks("clean", top=0)
    """)


RECORDS = """
import os, numpy
tallyheap.numpy.install()
def peak_of(size, path="job.tally", **options):
    with tallyheap.record(path, **options) as recording:
        numpy.empty(size, "u1")
    return recording
"""


def test_a_recording_reports_on_itself_and_on_nothing_else(python):
    python(
        RECORDS
        + textwrap.dedent("""
        for last in (0, 100):
            assert peak_of(1000, last=last).report().peak_requested_bytes == 1000
        os.mkdir("elsewhere")
        with tallyheap.record("job.tally") as first:
            numpy.empty(2000, "u1")
            os.chdir("elsewhere")
            with raises(tallyheap.Error, match="still running"):
                first.report()
        second = peak_of(5000)
        assert tallyheap.diff(first, second).change_bytes == 3000
        assert tallyheap.report(first) == tallyheap.report(first.path) == first.report()
        assert tallyheap.leaks(first).leak_verdict == "unknown"

        third = peak_of(5000)
        with raises(tallyheap.Error, match="replaced or deleted"):
            second.report()
        third.path.unlink()
        with raises(tallyheap.Error, match="replaced or deleted"):
            third.report()
        with raises(tallyheap.Error, match="no file"):
            peak_of(1, os.devnull).report()
        """)
    )


def test_a_recording_knows_the_file_that_it_got_beside_the_named_one(python):
    python(
        RECORDS
        + textwrap.dedent("""
        import fcntl
        peak_of(1)
        with open("job.tally") as other_rank:
            fcntl.flock(other_rank, fcntl.LOCK_EX)
            for size, ending in ((10, ""), (20, ".2")):
                recording = peak_of(size)
                assert recording.path.name == f"job.tally.{os.getpid()}{ending}"
                assert recording.report().peak_requested_bytes == size

        for last, size in ((0, 300), (100, 300), (0, 0)):
            with tallyheap.record("forked.tally", last=last) as recording:
                numpy.empty(7, "u1")
                child = os.fork()
                if size and not child:
                    numpy.empty(size, "u1")
            if not child:
                if size:
                    assert recording.report().peak_requested_bytes == size
                else:
                    raises(tallyheap.Error, recording.report).match("no file")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            assert recording.report().peak_requested_bytes == 7
        """)
    )
