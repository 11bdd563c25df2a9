"""Real ONNX Runtime on tallyheap, by `install` and under `tallyheap run`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = f"""
import sys
sys.path.append({str(Path(__file__).with_name("adapters"))!r})
import numpy, onnxruntime, tallyheap
from onnx_model import WEIGHT_BYTES, model, rows
from onnxruntime import InferenceSession, OrtValue, SessionOptions
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

def installed(threads=1):
    options = SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    tallyheap.onnxruntime.install(options)
    return options

def answer(session, count, *run_options):
    return session.run(None, {{"x": rows(count)}}, *run_options)[0]

def requested():
    return tallyheap.stats().requested_bytes

def is_on_tallyheap(session):
    x = rows(1024)
    before = requested()
    kept = session.run(None, {{"x": x}})
    return requested() - before >= x.nbytes
"""


@pytest.fixture
def ort(python):
    return lambda code, **variables: python(PRELUDE + textwrap.dedent(code), **variables)


@pytest.fixture
def run(build, succeed):
    """The script's Python does not have tallyheap on its path."""

    def run_code(code, *flags, **variables):
        Path("job.py").write_text(PRELUDE + textwrap.dedent(code))
        command = (build / "bin/tallyheap", "run", *flags, "--", sys.executable, "job.py")
        return succeed(*command, **variables)

    return run_code


def test_outputs_are_the_same_bits_and_the_books_follow_them(ort):
    ort("""
        options = SessionOptions()
        options.intra_op_num_threads = 1
        theirs, ours = InferenceSession(model(), options), InferenceSession(model(), installed())
        loaded = requested()
        assert loaded >= WEIGHT_BYTES
        assert is_on_tallyheap(ours) and not is_on_tallyheap(theirs)
        for count in 1, 3, 257, 3, 600, 0, 257:
            output = answer(ours, count)
            assert output.tobytes() == answer(theirs, count).tobytes()
            assert count == 0 or output.ctypes.data % 64 == 0
        del output
        assert requested() == loaded
        del ours
        assert requested() == 0
    """)


@pytest.mark.parametrize("mode", ["ORT_SEQUENTIAL", "ORT_PARALLEL"])
def test_out_of_memory_has_the_verdict_and_the_session_goes_on(ort, mode):
    ort(f"""
        options = installed(threads=2)
        options.execution_mode = onnxruntime.ExecutionMode.{mode}
        session = InferenceSession(model(), options)
        expected, loaded = answer(session, 100).tobytes(), requested()
        tallyheap.configure("limit:16MiB")
        for _ in range(3):
            with raises(RuntimeException, match="tallyheap: out of memory on cpu .over_limit"):
                answer(session, 3000)
            assert requested() == loaded
            assert answer(session, 100).tobytes() == expected
        assert tallyheap.stats().num_ooms == 3
    """)


def test_a_failure_at_any_allocation_of_a_load_or_a_run_loses_nothing(ort):
    ort("""
        from tallyheap import overrides
        options, failures = installed(), set()
        options.log_severity_level = 4
        expected = answer(InferenceSession(model(), options), 256).tobytes()
        for limit in range(128 << 10, 2 << 20, 128 << 10):
            session = None
            with overrides.override(overrides.limit(limit)):
                try:
                    session = InferenceSession(model(), options)
                    assert answer(session, 256).tobytes() == expected
                    failures.add(None)
                except (Fail, RuntimeException) as error:
                    assert "(over_limit)" in str(error)
                    failures.add("run" if session else "load")
                del session
            assert requested() == 0
        assert failures == {"load", "run", None}
    """)


@pytest.mark.parametrize("dynamic_block_base", [0, 4])
def test_a_refusal_inside_a_parallel_loop_neither_hangs_nor_crashes(ort, dynamic_block_base):
    finished = ort(f"""
        import faulthandler
        from onnx_model import half_attention
        from tallyheap import overrides
        faulthandler.dump_traceback_later(60, exit=True)
        options, (attention, inputs), endings = installed(threads=4), half_attention(), set()
        options.add_session_config_entry("session.dynamic_block_base", "{dynamic_block_base}")
        options.log_severity_level = 4
        session = InferenceSession(attention, options)
        with overrides.override(overrides.counting()) as counter:
            expected = session.run(None, inputs)[0].tobytes()
        loaded, peak = requested(), counter.counts().peak_requested_bytes
        for limit in range(peak // 2, peak, 32 << 10):
            with overrides.override(overrides.limit(limit)):
                try:
                    assert session.run(None, inputs)[0].tobytes() == expected
                    endings.add("served")
                except RuntimeException as error:
                    assert "(over_limit)" in str(error)
                    endings.add("failed")
            assert requested() == loaded
        assert endings == {{"served", "failed"}}
    """)
    [warning] = finished.stderr.splitlines()
    assert "parallel loop" in warning and "(over_limit)" in warning


def test_a_shape_that_fitted_once_fits_again(ort):
    ort("""
        session = InferenceSession(model(), installed())
        peaks = []
        for _ in range(3):
            tallyheap.reset_peak_stats()
            answer(session, 700)
            peaks.append(tallyheap.stats().peak_requested_bytes)
        assert peaks == peaks[:1] * 3
    """)


def test_outputs_outlive_their_session_and_the_interpreter(ort):
    finished = ort("""
        import ctypes, gc
        session = InferenceSession(model(), installed())
        array, x = answer(session, 300), OrtValue.ortvalue_from_numpy(rows(300))
        [value] = session.run_with_ort_values(None, {"x": x})
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", x)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        # An OrtValue of a binding keeps the session alive.
        bound, expected = binding.copy_outputs_to_cpu()[0], array.tobytes()
        del session, binding
        gc.collect()
        tallyheap.empty_cache()
        assert 2 * array.nbytes <= requested() < 3 * array.nbytes + WEIGHT_BYTES
        last = InferenceSession(model(), installed())
        never_freed = answer(last, 301)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(never_freed))
        assert array.tobytes() == value.numpy().tobytes() == bound.tobytes() == expected
    """)
    assert finished.stderr == ""


def test_threads_make_and_share_sessions(ort):
    ort("""
        from concurrent.futures import ThreadPoolExecutor
        shared = InferenceSession(model(), installed(threads=2))
        expected = {count: answer(shared, count).tobytes() for count in range(1, 200, 13)}

        def work(_):
            own = InferenceSession(model(), installed(threads=2))
            kept = [(n, answer(session, n)) for n in expected for session in (shared, own)]
            return all(output.tobytes() == expected[count] for count, output in kept)

        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(work, range(8)))
        del shared
        assert requested() == 0
    """)


def test_a_forked_child_uses_the_session_and_makes_its_own(ort):
    ort("""
        import os
        session = InferenceSession(model(), installed())
        kept = answer(session, 200)
        expected = kept.tobytes()
        if (child := os.fork()) == 0:
            kept[:] = 0
            sessions = session, InferenceSession(model(), installed())
            os._exit(not all(answer(each, 200).tobytes() == expected for each in sessions))
        assert os.waitpid(child, 0)[1] == 0
        assert kept.tobytes() == expected
    """)


def test_the_latest_shared_allocator_serves_and_a_second_install_is_silent(ort):
    finished = ort("""
        def share_an_arena():
            arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
            memory = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
            onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))

        share_an_arena()
        options = installed()
        tallyheap.onnxruntime.install(options)
        first = InferenceSession(model(), options)
        share_an_arena()
        second = InferenceSession(model(), options)
        tallyheap.onnxruntime.install(options)
        third = InferenceSession(model(), options)
        assert list(map(is_on_tallyheap, (first, second, third))) == [True, False, True]
    """)
    assert finished.stderr == ""


def test_an_install_that_cannot_work_says_why_and_changes_nothing(ort):
    ort(
        """
        with raises(TypeError, match="SessionOptions, not NoneType"):
            tallyheap.onnxruntime.install(None)
        options = SessionOptions()
        with raises(tallyheap.Error, match="limt") as refusal:
            tallyheap.onnxruntime.install(options)
        assert refusal.value.status == "bad_option"
        onnxruntime.__version__ = "1.22.1"
        with raises(tallyheap.Error, match="1.22.1 is too old"):
            tallyheap.onnxruntime.install(options)
        assert options.enable_mem_pattern
        answer(InferenceSession(model(), options), 3)
        """,
        TALLYHEAP_CONF="limt:1GiB",
    )


def test_run_reaches_a_session_however_it_is_made(run):
    finished = run("""
        import inspect, pathlib
        class Derived(InferenceSession):
            def __init__(self):
                super().__init__(model(), providers=["CPUExecutionProvider"])

        options = SessionOptions()
        options.intra_op_num_threads = 3
        pathlib.Path("model.onnx").write_bytes(model())
        remade = InferenceSession(model())
        remade.set_providers(["CPUExecutionProvider"])
        configured = model(ort_config='{"session_options": {"intra_op_num_threads": 1}}')
        sessions = [
            InferenceSession(model(), options),
            InferenceSession(path_or_bytes="model.onnx", sess_options=options),
            InferenceSession(model(), None, ["CPUExecutionProvider"]),
            InferenceSession(configured, read_config_from_model=1),
            Derived(),
            remade,
        ]
        assert all(map(is_on_tallyheap, sessions))
        assert sessions[0].get_session_options().intra_op_num_threads == 3
        assert "providers" in inspect.signature(InferenceSession).parameters

        shrinking, key = onnxruntime.RunOptions(), "memory.enable_memory_arena_shrinkage"
        shrinking.add_run_config_entry(key, "cpu:0")
        answer(remade, 3, shrinking)
        both = onnxruntime.RunOptions()
        both.add_run_config_entry(key, "cpu;gpu:1")
        assert both.get_run_config_entry(key) == "gpu:1"
    """)
    assert finished.stderr.startswith("tallyheap: cpu memory\n")


def test_options_that_the_model_would_replace_are_refused(run):
    finished = run(
        """
        from pytest import raises
        with raises(tallyheap.Error, match="ORT_LOAD_CONFIG_FROM_MODEL"):
            installed()
        configured = model(ort_config='{"session_options": {"intra_op_num_threads": 1}}')
        assert not is_on_tallyheap(InferenceSession(configured))
        """,
        ORT_LOAD_CONFIG_FROM_MODEL=1,
    )
    assert finished.stderr.startswith("tallyheap: ONNX Runtime runs without it: ")
    assert "ORT_LOAD_CONFIG_FROM_MODEL" in finished.stderr


def test_run_leaves_an_old_release_alone_and_says_so(build, succeed, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("__version__ = '1.20.1'")
    finished = succeed(build / "bin/tallyheap", "run", sys.executable, "-c", "import onnxruntime")
    assert "ONNX Runtime runs without it: ONNX Runtime 1.20.1 is too old" in finished.stderr


def test_observing_leaves_it_on_its_arena_and_says_so_once(run):
    finished = run(
        """
        print("imported", file=sys.stderr)
        options = SessionOptions()
        assert not is_on_tallyheap(InferenceSession(model(), options))
        assert not is_on_tallyheap(InferenceSession(model()))
        assert options.enable_mem_pattern
        """,
        "--observe",
    )
    assert finished.stderr.startswith("imported\ntallyheap: ONNX Runtime is not observed")
    assert finished.stderr.count("ONNX Runtime") == 1


def test_importing_it_does_not_disturb_a_watched_cell_or_test(python):
    python("""
        from tallyheap._watching import FrameworkWatcher
        with FrameworkWatcher() as watcher:
            import onnxruntime
        assert watcher.problem is None
    """)


def test_a_recording_names_the_lines_that_hold_and_leak_memory(run, build):
    run(
        """
        session, x, kept = InferenceSession(model()), rows(512), []
        for _ in range(12):
            kept.append(session.run(None, {"x": x}))
            tallyheap.step()
        """,
        "--record=job.tally",
    )
    command = [build / "bin/tallyheap", "leaks", "job.tally", "--json"]
    [leak] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["leaks"]
    lines = Path("job.py").read_text().splitlines()
    assert f"job.py:{len(lines) - 1} " in leak["site"]
    assert 0 <= leak["bytes_per_step"] - (512 << 10) < 64
