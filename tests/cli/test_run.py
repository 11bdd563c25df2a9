import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.delenv("TALLYHEAP_CONF", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def interpreter(program):
    """Python can load a sanitized build only if the sanitizer's runtime is loaded first."""
    runtime = re.search(r"/\S*libasan\S*", subprocess.check_output(["ldd", program], text=True))
    preload = ["env", f"LD_PRELOAD={runtime[0]}", "ASAN_OPTIONS=detect_leaks=0"] if runtime else []
    return [*preload, sys.executable]


@pytest.fixture
def script(interpreter, tmp_path):
    """Writes a script and returns the command that runs it."""

    def write(code):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(code))
        return [*interpreter, str(path)]

    return write


@pytest.fixture
def run_python(cli, script):
    def run(code):
        finished = cli("run", "--", *script(code))
        assert finished.returncode == 0, finished.stderr
        return finished

    return run


def summary(finished):
    return dict(re.findall(r"^  (\S.*?)  +(.*)$", finished.stderr, re.MULTILINE))


def test_the_summary_agrees_with_the_books(run_python):
    finished = run_python("""
        import numpy as np, tallyheap
        for _ in range(1000):
            np.empty(48 << 20, np.uint8)
        stats = tallyheap.stats()
        print(stats.peak_requested_bytes, stats.peak_committed_bytes)
        print(stats.num_cache_hits, stats.num_allocs)
    """)
    requested, committed, hits, allocations = map(int, finished.stdout.split())
    shown = summary(finished)
    assert requested >= 48 * MIB and hits >= 999
    assert list(shown) == ["peak requested", "peak committed", "efficiency", "cache hits"]
    for name, size in [("peak requested", requested), ("peak committed", committed)]:
        assert float(shown[name].removesuffix(" MiB")) == pytest.approx(size / MIB, abs=0.1)
    assert shown["efficiency"] == f"{1000 * requested // committed / 10}%"
    assert shown["cache hits"] == f"{1000 * hits // allocations / 10}% of {allocations} allocations"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_child_processes_are_taken_over_and_counted_once(run_python, method):
    finished = run_python(f"""
        import multiprocessing
        def work(size):
            import numpy as np
            for _ in range(10_000):
                np.empty(size, np.uint8)
        if __name__ == "__main__":
            work(1 << 20)
            child = multiprocessing.get_context("{method}").Process(target=work, args=[96 << 20])
            child.start()
            child.join()
    """)
    assert "of 2 processes" in finished.stderr and "no figures" not in finished.stderr
    assert summary(finished)["peak requested"].startswith("96.0")
    assert 20_000 <= int(summary(finished)["cache hits"].split()[2]) < 21_000


def test_python_under_a_shell_and_under_another_run_is_taken_over(cli, program, script):
    command = script("import numpy; numpy.empty(24 << 20, numpy.uint8)")
    finished = cli("run", program, "run", "sh", "-c", 'cd / && "$@"', "sh", *command)
    assert summary(finished)["peak requested"].startswith("24.0")


def test_the_program_sees_no_framework_and_no_path_that_it_did_not_ask_for(run_python, script):
    code = """
        import importlib.util, sys
        assert importlib.util.find_spec("torch") and importlib.util.find_spec("numpy")
        assert not {"numpy", "torch", "tallyheap", "ctypes"} & set(sys.modules)
        import numpy
        assert "torch" not in sys.modules
        print(sys.path, type(numpy.__loader__), type(numpy.__spec__.loader))
    """
    finished = run_python(code)
    assert finished.stdout == subprocess.check_output(script(code), text=True)
    assert "peak committed" in finished.stderr


def test_the_users_sitecustomize_and_python_path_still_work(run_python, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import numpy\nprint('customized')\narray = numpy.empty(24 << 20, numpy.uint8)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    finished = run_python("import sitecustomize; print(sitecustomize.array.size)")
    assert finished.stdout.split() == ["customized", str(24 * MIB)]
    assert summary(finished)["peak requested"].startswith("24.0")


def test_a_framework_that_cannot_be_taken_over_is_named_and_left_alone(run_python, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '1.13.1'")
    finished = run_python("import torch; print(torch.__version__)")
    assert finished.stdout == "1.13.1\n"
    assert "PyTorch runs without it: PyTorch 1.13.1 is too old" in finished.stderr


def test_a_missing_framework_fails_as_usual(cli):
    finished = cli("run", sys.executable, "-c", "import sys; sys.path.clear(); import numpy")
    assert finished.returncode == 1
    assert "ModuleNotFoundError: No module named 'numpy'" in finished.stderr


def test_a_program_without_its_package_still_runs_the_command(program, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").symlink_to(program.parents[1] / "lib")
    command = [shutil.copy(program, tmp_path / "bin"), "run", "echo", "ran"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert finished.stdout == "ran\n" and "package is missing" in finished.stderr


@pytest.mark.parametrize("status", [0, 1, 42, 255])
def test_streams_arguments_and_status_are_the_programs(cli, status, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    shell = f'cat; echo "$@"; echo complaint >&2; exit {status}'
    finished = cli("run", "sh", "-c", shell, "sh", "--help", "--", "a  b", input="typed\n")
    assert (finished.returncode, finished.stdout) == (status, "typed\n--help -- a  b\n")
    assert finished.stderr.startswith("complaint\ntallyheap: nothing ran on it")
    assert not list(tmp_path.iterdir())


def test_a_program_that_embeds_the_library_gets_a_summary(cli, program, tmp_path):
    finished = cli("run", program.parents[1] / "tests/leaky_program", tmp_path / "trace")
    assert summary(finished)["peak requested"] == "20.00 KiB"
    assert "nothing ran" not in finished.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_program_shows_as_killed(cli, script, number):
    finished = cli("run", *script(f"import numpy, os; os.kill(os.getpid(), {int(number)})"))
    assert finished.returncode == -number
    assert "no figures from 1 process" in finished.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGKILL"])
def test_signals_reach_the_program(program, script, name):
    command = script(f"""
        import signal, sys, time
        if "{name}" != "SIGKILL":
            signal.signal(signal.{name}, lambda *_: sys.exit(7))
        print("ready", flush=True)
        time.sleep(120)
    """)
    with subprocess.Popen([program, "run", *command], stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        running.send_signal(getattr(signal, name))
        running.communicate(timeout=60)  # the pipe closes only when the program has ended too
    assert running.returncode == (-signal.SIGKILL if name == "SIGKILL" else 7)


def test_control_c_arrives_once(program, script):
    # We pass SIGUSR1 on after any SIGINT, so a second SIGINT would have come before it.
    command = script("""
        import os, signal
        awaited = [signal.SIGINT, signal.SIGUSR1]
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        print("ready", flush=True)
        while (received := signal.sigwaitinfo(awaited)).si_signo == signal.SIGINT:
            print("passed on" if received.si_pid else "typed", flush=True)
        print("done")
    """)
    ours, theirs = pty.openpty()
    shown = b""

    def read_until(word):
        nonlocal shown
        while word not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 1024)

    on_terminal = ["setsid", "--ctty", program, "run", *command]
    with subprocess.Popen(on_terminal, stdin=theirs, stdout=theirs) as running:
        try:
            read_until(b"ready")
            running.send_signal(signal.SIGSTOP)  # or the two could merge into one
            os.waitid(os.P_PID, running.pid, os.WSTOPPED)
            os.write(ours, b"\x03")
            read_until(b"typed")
            running.send_signal(signal.SIGCONT)
            running.send_signal(signal.SIGUSR1)
            read_until(b"done")
        finally:
            running.kill()
            os.close(ours)
            os.close(theirs)
    assert b"passed on" not in shown


def test_ignored_signals_stay_ignored(program):
    ignoring = ["env", "--ignore-signal=HUP,CHLD"]
    show = ["grep", "-E", "Sig(Ign|Blk)", "/proc/self/status"]
    expected = subprocess.check_output([*ignoring, *show])
    assert subprocess.check_output([*ignoring, program, "run", *show], timeout=60) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a program"),
        (["--"], "name a program"),
        (["--colour", "true"], "unknown option '--colour'"),
        (["no-such-program"], "cannot run 'no-such-program': No such file"),
        (["/"], "cannot run '/': Permission denied"),
    ],
)
def test_bad_usage_is_named(cli, arguments, message):
    finished = cli("run", *arguments)
    assert finished.returncode == 2 and message in finished.stderr


def test_options_come_from_the_environment(cli, script, monkeypatch):
    command = script("print('started'); import numpy; numpy.empty(64 << 20, numpy.uint8)")
    monkeypatch.setenv("TALLYHEAP_CONF", "limit:32MiB")
    finished = cli("run", *command)
    assert finished.returncode == 1 and summary(finished)["out of memory"] == "1"

    monkeypatch.setenv("TALLYHEAP_CONF", "colour:blue")
    finished = cli("run", *command)
    assert (finished.returncode, finished.stdout) == (2, "") and "colour" in finished.stderr


def test_the_programs_own_numbered_file_is_not_taken_for_a_childs_trace(cli, tmp_path):
    done = cli("run", "--record", "out", "--", "sh", "-c", "echo results > out.1")
    assert (tmp_path / "out.1").read_text() == "results\n"
    assert "holds no events" in done.stderr
