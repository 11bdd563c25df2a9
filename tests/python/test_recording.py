import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from trace_reader import AUTOMATIC, EARLIER, KINDS, Trace

STOPPED, EXITED, OUT_OF_MEMORY = 0, 1, 2
NUMPY = "import os, sys, numpy as np\ntallyheap.numpy.install()\n"


@pytest.fixture
def scene(build, succeed):
    """Runs a scene of tests/observe/recorded.c, and returns its books and its trace."""

    def run(name, options="stacks:none"):
        books = json.loads(succeed(build / "tests" / "recorded", name, "t", options).stdout)
        return books, Trace("t")

    return run


@pytest.fixture
def with_numpy(python):
    return lambda code, **variables: python(NUMPY + textwrap.dedent(code), **variables)


@pytest.fixture
def run(build):
    def start(*arguments, code=None):
        program = []
        if code is not None:
            Path("job.py").write_text(textwrap.dedent(code).lstrip())
            program = ["--", sys.executable, "job.py"]
        command = [build / "bin" / "tallyheap", "run", *arguments, *program]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)

    return start


def sizes(trace, **fields):
    return [record.requested for record in trace.of("ALLOC", **fields)]


def children():
    return [Trace(path) for path in Path().glob("t.*")]


@pytest.mark.parametrize("backend", ["sim", "sim-plain"])
def test_a_trace_that_starts_late_gives_the_books(scene, backend):
    books, trace = scene(backend)
    assert trace.books(pool=2).items() <= books.items()
    assert trace.of("ALLOC", flags=EARLIER)
    assert trace.end() == EXITED
    times = [record.time for record in trace.records]
    assert times == sorted(times)
    assert Path("t").stat().st_size < 24 * len(trace.records)


@pytest.mark.parametrize("backend", ["sim", "sim-plain"])
@pytest.mark.parametrize("last", [1, 1000, 50000])
def test_a_flight_recorder_keeps_the_last_events_and_the_state_before_them(scene, backend, last):
    def history(trace):
        events = [vars(record) | {"time": 0} for record in trace.records[1:-1]]
        return [
            event
            for event in events
            if event["kind"] not in ("OPEN", "DROPPED") and not event.get("flags", 0) & EARLIER
        ]

    _, whole = scene(backend)
    books, flight = scene(backend, f"stacks:none,last:{last}")
    assert history(flight) == history(whole)[-last:]
    assert sum(r.events for r in flight.of("DROPPED")) + len(history(flight)) == len(history(whole))
    assert flight.books(pool=2).items() <= books.items()
    assert +flight.replay()[2].ranges == +whole.replay()[2].ranges
    assert flight.end() == OUT_OF_MEMORY


def test_recordings_start_and_stop_while_threads_allocate(scene):
    books, trace = scene("threads", "stacks:native")
    assert trace.books(pool=2).items() <= books.items()
    assert len(trace.of("ALLOC")) >= 20000


def test_the_version_1_file_reads_and_is_what_this_release_writes(scene, checkout):
    def meaning(trace):
        frames = [(f.file, f.function, f.line) for f in trace.of("OOM")[0].stack]
        unstable = {"time": 0, "stack": 0, "address": 0}
        return frames, [vars(record) | unstable for record in trace.records[1:]]

    kept = Trace(checkout / "tests" / "observe" / "version1.tally")
    others = {"STACK", "LABEL", "KEEPER"}
    assert {record.kind for record in kept.records} | others == {k for k, _ in KINDS.values()}
    assert kept.books(pool=2) == {
        "requested": 1000,
        "allocated": 1024,
        "pending": 0,
        "committed": 2 << 20,
    }
    assert meaning(kept)[0] == [("model.py", "forward", 12), ("train.py", "<module>", 30)]
    assert meaning(scene("every-kind", "last:24")[1]) == meaning(kept)


def test_a_c_program_gets_native_stacks_that_addr2line_resolves(run, build, succeed, checkout):
    assert run("--record", "t", "--", build / "tests" / "recorded", "native").returncode == 0
    [block] = Trace("t").of("ALLOC")
    source = (checkout / "tests" / "observe" / "recorded.c").read_text().splitlines()
    [line] = [number for number, text in enumerate(source, 1) if "the native site" in text]
    places = [succeed("addr2line", "-e", f.file, hex(f.offset)).stdout for f in block.stack[:4]]
    assert re.search(rf"recorded\.c:{line}\b", "".join(places))


def test_python_stacks_tags_steps_and_ranks(run, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    code = """
        import threading, numpy as np, tallyheap
        def make(size):
            return np.empty(size, np.uint8)
        with tallyheap.tag("naïve"):
            kept = make(7001)
        threading.Thread(target=make, args=(7002,)).start()
        kept.resize(7003, refcheck=False)
        tallyheap.step()
    """
    done = run("--record", "t", code=code)
    assert "tallyheap report t" in done.stderr
    trace = Trace("t")
    [first], [second], [third] = (trace.of("ALLOC", requested=n) for n in (7001, 7002, 7003))
    frames = [(Path(frame.file).name, frame.function, frame.line) for frame in first.stack]
    assert frames == [("job.py", "make", 3), ("job.py", "<module>", 5)]
    assert first.tag == "naïve"
    assert [frame.function for frame in second.stack[:2]] == ["make", "run"]
    assert third.stack[0].line == 7
    assert [step.flags for step in trace.of("STEP")] == [0]
    assert (trace.process.rank, trace.process.command) == (4, f"{sys.executable} job.py")


def test_a_deep_stack_keeps_its_innermost_frames(with_numpy):
    with_numpy("""
        def dive(depth):
            return dive(depth - 1) if depth else np.empty(7001, np.uint8)
        with tallyheap.record("t"):
            dive(500)
    """)
    [block] = Trace("t").of("ALLOC")
    assert [frame.function for frame in block.stack] == ["dive"] * 128


def test_new_code_at_the_address_of_old_code_has_its_own_lines(with_numpy):
    with_numpy("""
        with tallyheap.record("t"):
            for gap in range(50):
                exec("x = len(sys.argv)\\n" * 9 + "\\n" * gap + "np.empty(7001, np.uint8)")
    """)
    assert [block.stack[0].line for block in Trace("t").of("ALLOC")] == [*range(10, 60)]


def test_optimizers_mark_steps_until_the_program_does(run):
    code = """
        import torch, tallyheap
        model = torch.nn.Linear(77, 13)
        pair = [torch.optim.SGD([weights], lr=0.1) for weights in model.parameters()]
        def train(optimizers, steps):
            for _ in range(steps):
                model(torch.ones(5, 77)).sum().backward()
                for optimizer in optimizers:
                    optimizer.step()
        train(pair, 3)
        train([torch.optim.SGD(model.parameters(), lr=0.1)], 3)
        tallyheap.step()
        train(pair, 2)
    """
    assert run("--record", "t", code=code).returncode == 0
    trace = Trace("t")
    # The new optimizer takes the lead with its second update.
    assert [step.flags for step in trace.of("STEP")] == [AUTOMATIC] * 5 + [0]
    # PyTorch has let go of the GIL by the time that it allocates.
    assert {block.stack[0].line for block in trace.of("ALLOC", requested=5 * 77 * 4)} == {6}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_child_that_allocates_writes_its_own_file(run, method):
    code = f"""
        import multiprocessing, os, numpy as np
        def work(size):
            for _ in range(3 * bool(size)):
                np.empty(size, np.uint8)
        if __name__ == "__main__":
            kept = np.empty(7001, np.uint8)
            os.chdir("/")
            for size in (7002, 7003):
                child = multiprocessing.get_context("{method}").Process(target=work, args=(size,))
                child.start()
                child.join()
            if os.fork() == 0:
                os._exit(0)
            os.wait()
    """
    assert "recorded 2 child processes" in run("--record", "t", code=code).stderr
    parent = Trace("t")
    assert {7001, 7002, 7003} & set(sizes(parent)) == {7001}
    assert sorted(sizes(child)[-3:] for child in children()) == [[7002] * 3, [7003] * 3]
    for child in children():
        assert child.replay()
        assert (child.process.parent, child.end() is None) == (parent.process.pid, False)
        assert (7001 in sizes(child, flags=EARLIER)) == (method == "fork")


def test_the_only_child_of_a_launcher_gets_the_named_file(run):
    Path("t.1").write_text("from an earlier run")
    os.utime("t.1", (0, 0))
    script = f"'{sys.executable}' -c 'import numpy; numpy.empty(7001, numpy.uint8)'; true"
    assert run("--record", "t", "--", "sh", "-c", script).returncode == 0
    assert 7001 in sizes(Trace("t"))
    assert [path.name for path in Path().glob("t.*")] == ["t.1"]


def test_a_program_that_allocates_nothing_leaves_an_empty_trace(run):
    assert "holds no events" in run("--record", "t", "--", "true").stderr
    assert not Trace("t").of("ALLOC")


def test_a_killed_process_leaves_its_steps_and_its_last_growth(run):
    code = """
        import os, numpy as np, tallyheap
        for step in range(3):
            for _ in range(5000):
                np.empty(7001, np.uint8)
            tallyheap.step()
        fatal = np.empty(1 << 28, np.uint8)
        os.kill(os.getpid(), 9)
    """
    assert run("--record", "t", code=code).returncode == -signal.SIGKILL
    trace = Trace("t")
    assert (trace.end(), len(trace.of("STEP")), sizes(trace)[-1]) == (None, 3, 1 << 28)
    assert trace.replay()


@pytest.mark.parametrize("flags", [[], ["--last", "1000"]])
def test_ctrl_c_leaves_all_that_happened(run, flags):
    code = """
        import signal, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rows = [np.empty(7001, np.uint8) for _ in range(700)]
        signal.raise_signal(signal.SIGINT)
    """
    assert run("--record", "t", *flags, code=code).returncode == -signal.SIGINT
    trace = Trace("t")
    assert (sizes(trace, flags=0).count(7001), trace.end()) == (700, STOPPED)
    assert len(trace.of("KEEPER", description="the list `rows` in job.py")) == 700


def test_an_exception_that_ends_the_program_shows_what_its_functions_held(run):
    code = """
        import numpy as np
        def main():
            rows = [np.empty(7001, np.uint8) for _ in range(3)]
            raise MemoryError
        main()
    """
    assert run("--record", "t", code=code).returncode == 1
    assert len(Trace("t").of("KEEPER", description="the list `rows` of main() in job.py")) == 3


BREAKAGES = {
    "File too large": """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        recording = tallyheap.record("t")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100000, 100000))
    """,
    "Broken pipe": """
        import signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.mkfifo("pipe")
        reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
        recording = tallyheap.record("pipe")
        os.close(reader)
    """,
    "Bad file descriptor": """
        recording = tallyheap.record("t")
        os.closerange(3, 64)
        own_files = [open("own", "w") for _ in range(16)]
    """,
}


@pytest.mark.parametrize("cause", BREAKAGES)
def test_a_file_that_fails_stops_the_recording_and_not_the_program(with_numpy, cause):
    afterwards = f"""
        for _ in range(20000):
            np.empty(7001, np.uint8)
        with raises(tallyheap.Error, match="{cause}") as failure:
            recording.stop()
        assert failure.value.status == "file"
        tallyheap.record("again").stop()
    """
    [warning] = with_numpy(BREAKAGES[cause] + afterwards).stderr.splitlines()
    assert re.fullmatch(f"tallyheap: recording to .* has stopped: {cause}", warning)
    if cause == "File too large":
        assert len(sizes(Trace("t"))) > 1000
    assert not Path("own").exists() or Path("own").read_bytes() == b""


def test_a_disk_that_fills_up_leaves_whole_chunks(build, succeed):
    Path("disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=128k none disk"
    if subprocess.run([*private, mount], capture_output=True, check=False).returncode != 0:
        pytest.skip("this system does not let a user mount a private tmpfs")
    job = '"$0/bin/tallyheap" run --record disk/t "$0/tests/recorded" sim && cp disk/t t'
    done = succeed(*private, f"{mount} && {job}", build)
    assert done.stderr.count("has stopped: No space left on device") == 1
    trace = Trace("t")
    assert (trace.end(), len(trace.of("ALLOC")) > 100) == (None, True)
    assert trace.replay()


def test_a_pluggable_allocator_brings_steps_to_a_recording_that_began_before_torch(python):
    python("""
        import sys
        from unittest import mock
        with tallyheap.record("t"):
            optimizers = mock.Mock()
            sys.modules.update({"torch": mock.Mock(), "torch.optim.optimizer": optimizers})
            import tallyheap.pluggable
            tallyheap.pluggable.cuda_allocator()
            [hook] = optimizers.register_optimizer_step_post_hook.call_args.args
            hook(mock.Mock())
    """)
    assert [step.flags for step in Trace("t").of("STEP")] == [AUTOMATIC]


BROKEN_LOGS = {
    "too large": """
        os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT), 2)
        os.write(2, bytes(200000))
    """,
    "without a reader": """
        reader, writer = os.pipe()
        os.dup2(writer, 2)
        os.close(reader)
    """,
}


@pytest.mark.parametrize("log", BROKEN_LOGS)
def test_a_warning_that_cannot_be_written_does_not_end_the_program(with_numpy, log):
    afterwards = """
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        for _ in range(20000):
            np.empty(7001, np.uint8)
        with raises(tallyheap.Error, match="File too large"):
            recording.stop()
    """
    with_numpy(BROKEN_LOGS[log] + BREAKAGES["File too large"] + afterwards)


def test_a_flight_recorder_names_old_blocks_when_memory_runs_out(run, monkeypatch):
    monkeypatch.setenv("TALLYHEAP_CONF", "limit:64MiB")
    code = """
        import os, numpy as np
        weights = np.empty(40 << 20, np.uint8)
        for _ in range(5000):
            np.empty(7001, np.uint8)
        assert os.path.getsize("t") == 0
        np.empty(30 << 20, np.uint8)
    """
    assert run("--record", "t", "--last", "100", code=code).returncode == 1
    trace = Trace("t")
    [weights], [oom] = trace.of("ALLOC", requested=40 << 20), trace.of("OOM")
    assert (weights.flags, weights.stack[0].line, oom.stack[0].line) == (EARLIER, 2, 6)
    assert (oom.request, oom.limit - 1, trace.end()) == (30 << 20, 64 << 20, OUT_OF_MEMORY)
    assert len(trace.records) < 200


def test_two_processes_that_name_one_file_both_keep_their_traces(with_numpy, build):
    with_numpy(f"""
        import subprocess
        with tallyheap.record("t", stacks="none"):
            np.empty(7001, np.uint8)
            subprocess.run([sys.executable, "-c", "import tallyheap; tallyheap.record('t')"])
            run = ["{build}/bin/tallyheap", "run", "--record", "t", "true"]
            assert subprocess.run(run).returncode == 0
    """)
    assert (sizes(Trace("t")), Trace("t").end()) == ([7001], STOPPED)
    assert [child.end() for child in children()] == [EXITED]


def test_ranks_that_each_have_a_run_of_their_own_share_the_name(build):
    code = "import sys, numpy as np; np.empty(7001, np.uint8); print(flush=True); sys.stdin.read()"
    command = [build / "bin" / "tallyheap", "run", "--record", "t", sys.executable, "-c", code]
    ranks = []
    for rank in range(3):
        environment = os.environ | {"RANK": str(rank)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        ranks.append(subprocess.Popen(command, env=environment, **pipes))
        ranks[-1].stdout.readline()
    for rank in ranks:
        rank.communicate()
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
    traces = [Trace("t"), *children()]
    assert sorted(trace.process.rank - 1 for trace in traces) == [0, 1, 2]
    assert all(7001 in sizes(trace) for trace in traces)


def test_only_a_trace_is_replaced(run, python):
    Path("train.py").write_text("print()")
    done = run("--record", "train.py", "touch", "started")
    assert (done.returncode, "is not a trace" in done.stderr) == (2, True)
    python("""
        with raises(tallyheap.Error, match="is not a trace"):
            tallyheap.record("train.py")
        for _ in range(2):
            tallyheap.record("t").stop()
    """)
    assert (Path("train.py").read_text(), sorted(os.listdir())) == ("print()", ["t", "train.py"])
    assert len(Trace("t").of("END")) == 1


def test_a_flight_recorder_refuses_a_pipe(python):
    python("""
        import os
        os.mkfifo("pipe")
        reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
        with raises(tallyheap.Error, match="a pipe does not allow"):
            tallyheap.record("pipe", last=10)
    """)


def test_mistakes_are_refused_at_once(python):
    python("""
        with raises(tallyheap.Error, match="missing/t: No such file"):
            tallyheap.record("missing/t")
        with raises(tallyheap.Error, match="No space left"):
            tallyheap.record("/dev/full")
        with raises(tallyheap.Error, match="'-1' for last"):
            tallyheap.record("t", last=-1)
        with raises(ValueError, match="stacks"):
            tallyheap.record("t", stacks="all")
        with tallyheap.record("t"), raises(tallyheap.Error, match="recording already"):
            tallyheap.record("other")
    """)
    assert os.listdir() == ["t"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--record", "missing/t"], "No such file"),
        (["--record", "."], "not a regular file"),
        (["--record", "t", "--stacks", "all"], "python, native or none"),
        (["--record", "t", "--last", "2000000000"], "at most 2^30"),
        (["--last", "5"], "need --record"),
    ],
)
def test_run_refuses_a_mistake_before_the_program_starts(run, flags, reason):
    done = run(*flags, "--", "touch", "started")
    assert (done.returncode, os.listdir()) == (2, [])
    assert reason in done.stderr


def test_python_threads_allocate_and_free_together_while_stacks_are_taken(with_numpy):
    """A thread that waited for the GIL with its pool locked would hang here."""
    with_numpy("""
        import ctypes, threading
        from tallyheap._library import library
        sys.setswitchinterval(1e-5)
        def without_the_gil():
            block = ctypes.c_void_p()
            for _ in range(2000):
                size, zero = ctypes.c_uint64(7001), ctypes.c_uint64(0)
                library["tally_default_alloc"](zero, size, zero, None, ctypes.byref(block))
                library["tally_default_free"](block)
        with tallyheap.record("t"):
            threads = [threading.Thread(target=without_the_gil) for _ in range(2)]
            for thread in threads:
                thread.start()
            while any(thread.is_alive() for thread in threads):
                np.empty(7002, np.uint8)
    """)
    blocks = Trace("t").of("ALLOC", requested=7001)
    assert [block.stack[0].function for block in blocks] == ["without_the_gil"] * 4000


def test_stacks_are_those_that_python_reports(build, succeed, checkout):
    succeed(sys.executable, checkout / "tests/python/stack_check.py", PYTHONPATH=build / "python")


LOCKED_ALLOCATOR = """
    #include <pthread.h>
    #include <tallyheap/tallyheap.h>
    #include <unistd.h>
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    _Atomic int is_held, is_wanted;
    void allocate(void) {
        void *block;
        pthread_mutex_lock(&mutex);
        for (is_held = 1; !is_wanted;) usleep(1000);
        tally_default_alloc(TALLY_CPU, 7001, 0, 0, &block);
        pthread_mutex_unlock(&mutex);
    }
    void want(void) { is_wanted = 1; pthread_mutex_lock(&mutex); }
"""


def test_code_may_allocate_under_a_lock_that_the_holder_of_the_gil_wants(python, build, succeed):
    """As torch.multinomial does, while another thread calls manual_seed."""
    Path("locked.c").write_text(LOCKED_ALLOCATOR)
    package = build / "python" / "tallyheap"
    linking = (f"-L{build}/lib", f"-Wl,-rpath,{build}/lib", "-ltallyheap")
    succeed("cc", "-shared", "-fPIC", f"-I{package}/include", "locked.c", "-olocked.so", *linking)
    python("""
        import ctypes, faulthandler, threading, time
        faulthandler.dump_traceback_later(60, exit=True)
        without_gil, with_gil = ctypes.CDLL("./locked.so"), ctypes.PyDLL("./locked.so")
        with tallyheap.record("t"):
            thread = threading.Thread(target=without_gil.allocate)
            thread.start()
            while not ctypes.c_int.in_dll(with_gil, "is_held"):
                time.sleep(0.001)
            with_gil.want()
            thread.join()
    """)
    [block] = Trace("t").of("ALLOC", requested=7001)
    assert block.stack[0].function == "run"
