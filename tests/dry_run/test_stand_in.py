"""The byte-less driver, the runtime over it, and the stop at what they do not know."""

import subprocess
import sysconfig
from pathlib import Path

import pytest
from stand_in import JOBS, REAL_PEAKS, calls, python

FEATURES = [
    "card",
    "chosen_card",
    "hidden_cards",
    "expandable_segments",
    "loader",
    "streams_and_graphs",
]


@pytest.fixture(scope="module")
def in_pytorch():
    names = [*REAL_PEAKS, *FEATURES, "unknown_import"]
    settings = {"_TALLYHEAP_CARD": "l40s", "TORCH_CUBLAS_WORKSPACE_CACHE": 1}
    return python(JOBS / "stand_in_features.py", *names, **settings)


@pytest.mark.parametrize("job", REAL_PEAKS)
def test_the_peak_is_that_of_a_real_gpu(in_pytorch, job):
    assert f"{REAL_PEAKS[job]}\n{job}: status 0\n" in in_pytorch


@pytest.mark.parametrize("feature", FEATURES)
def test_pytorch_finds_a_gpu(in_pytorch, feature):
    assert f"{feature}: status 0\n" in in_pytorch, in_pytorch


def test_an_unknown_import_of_pytorch_is_named(in_pytorch):
    assert "called cuFileBufDeregister, which" in in_pytorch
    assert "unknown_import: status 2\n" in in_pytorch


# ---- Memory ----


def test_room_beyond_the_capacity_holds_terabytes_in_no_memory():
    code = """
        before = resident()
        assert free_and_total() == (8 * MIB, 8 * MIB)
        block = made("cudaMalloc", 5 << 40)
        assert call("cudaMemset", block, 1, 5 << 40) == 0
        assert free_and_total() == (0, 8 * MIB)
        assert call("cudaMalloc", byref(c_void_p()), 4 << 40) == 2
        assert [call("cudaFree", each) for each in (block + 1, block, block)] == [1, 0, 1]
        # Each is larger than the last, so only joined ranges can serve.
        for size in range(1 << 40, 8 << 40, 1 << 37):
            assert call("cudaFree", made("cudaMalloc", size)) == 0
        assert resident() - before < 8 * MIB
    """
    calls(code, _TALLYHEAP_CAPACITY=8 << 20, _TALLYHEAP_ROOM=8 << 40)


def test_less_room_than_capacity_is_all_that_is_free():
    code = "made('cudaMalloc', MIB); assert free_and_total() == (3 * MIB, 8 * MIB)"
    calls(code, _TALLYHEAP_CAPACITY=8 << 20, _TALLYHEAP_ROOM=4 << 20)


def test_small_transfers_are_done_and_large_ones_leave_zeros():
    calls("""
        a, b, ones = made("cudaMalloc", 4 * MIB), made("cudaMalloc", 4 * MIB), b"\\1" * 4 * MIB
        copy(a, ones, MIB)
        copy(b, a, MIB)
        assert call("cudaMemset", b + 1, 7, 2) == 0
        assert string_at(b, MIB + 1) == b"\\1\\7\\7" + ones[: MIB - 3] + b"\\0"
        size, host = MIB + 1, create_string_buffer(4 * MIB)
        for target, large in [
            (b, lambda: copy(b + 3, ones, size)),
            (b, lambda: copy(b + 3, a, size)),
            (b, lambda: call("cudaMemset", b + 3, 9, size)),
            (addressof(host), lambda: copy(addressof(host) + 3, a, size)),
        ]:
            memset(target, 1, 4 * MIB)
            large()
            assert string_at(target, size + 6) == ones[:3] + bytes(size) + ones[:3]
        pinned = made("cudaMallocHost", 4 * MIB)
        copy(pinned, ones, 4 * MIB)
        assert string_at(pinned, 4 * MIB) == ones
    """)


def test_the_host_pays_for_touched_bytes_until_they_are_freed():
    calls("""
        size = 64 * MIB
        block, host = made("cudaMalloc", size), made("cudaMallocHost", size)
        before = resident()
        copy(host, block, size)
        assert resident() - before < size / 8
        memset(block, 1, size)
        assert resident() - before > size / 2
        assert call("cudaFree", block) == 0
        assert resident() - before < size / 8
    """)


def test_a_fork_cannot_change_its_parents_bytes():
    calls("""
        block = made("cudaMalloc", 4)
        copy(block, b"kept", 4)
        if os.fork() == 0:
            memset(block, 1, 4)
            os._exit(call("cudaFree", block))
        assert os.wait()[1] == 0
        assert string_at(block, 4) == b"kept"
    """)


def test_a_limit_on_data_does_not_count_the_card():
    calls("""
        resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))
        memset(made("cudaMalloc", 64 << 30), 1, 4)
    """)


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_FSIZE"])
def test_a_lack_of_addresses_is_not_a_full_card(limit):
    code = f"""
        resource.setrlimit(resource.{limit}, (8 << 30, 8 << 30))
        memset(made("cudaMalloc", 3 << 30), 1, 4)
        print("a small one fits", flush=True)
        made("cudaMalloc", 9 << 30)
    """
    printed = calls(code, status=2)
    assert "a small one fits" in printed and "run out of addresses" in printed


def test_a_graph_runs_its_work_at_each_launch_and_holds_its_objects():
    calls("""
        seen = []
        note = CFUNCTYPE(None, c_int64)(seen.append)
        stream, graph = made("cudaStreamCreate"), c_void_p()
        assert call("cudaLaunchHostFunc", stream, note, 1) == 0
        assert call("cudaStreamBeginCapture", stream, 0) == 0
        assert call("cudaLaunchHostFunc", stream, note, 2) == 0
        assert call("cudaStreamSynchronize", stream) == 900
        assert call("cudaStreamEndCapture", stream, byref(graph)) == 0
        held = made("cudaUserObjectCreate", 3, note, 1, 1)
        assert call("cudaGraphRetainUserObject", graph, held, 1, 0) == 0
        assert call("cudaUserObjectRelease", held, 1) == 0
        runnable = made("cudaGraphInstantiate", graph, 0)
        assert call("cudaGraphDestroy", graph) == 0 and seen == [1]
        assert [call("cudaGraphLaunch", runnable, stream) for _ in range(2)] == [0, 0]
        assert call("cudaGraphExecDestroy", runnable) == 0 and seen == [1, 2, 2, 3]
    """)


# ---- What it does not know ----

LOOK_UP = "call('cuGetProcAddress', b'{}', byref(f := CFUNCTYPE(None)()), 13000, 0); f()"


def library(path, source, *options):
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", "-o", path, *options]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def installed(name):
    return next(Path(sysconfig.get_path("platlib"), "nvidia").glob(f"*/lib/{name}.so.*"))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("libcudart", "cudaMallocPitch"),
        ("libcufft", "cufftXtSetGPUs"),
        ("libcufile", "cuFileDriverOpen"),
    ],
)
def test_a_lookup_in_nvidias_own_library_does_not_reach_it(name, function):
    assert f"called {function}, which" in calls(f"CDLL('{installed(name)}').{function}()", status=2)


def test_a_lookup_in_nvidias_runtime_finds_ours_of_that_release():
    path = installed("libcudart")
    calls(f"""
        cuda = CDLL("{path}")
        assert made("cudaGetDeviceCount") == 1
        assert made("cudaRuntimeGetVersion") // 1000 == {path.suffix[1:]}
    """)


@pytest.mark.parametrize("binding", ["-Wl,-z,lazy", "-Wl,-z,now", "-fno-plt"])
@pytest.mark.parametrize(
    ("soname", "function"),
    [
        ("libcublas.so.99", "cublasFuture"),
        ("libcuda.so.1", "cuFuture"),
        ("libnvidia-ml.so.1", "nvmlFuture"),
    ],
)
def test_a_function_of_a_later_release_stops_when_it_is_called(tmp_path, soname, function, binding):
    later = library(tmp_path / soname, f"void {function}(void) {{}}", f"-Wl,-soname,{soname}")
    source = f"void {function}(void); void use(void) {{ {function}(); }}"
    user = library(
        tmp_path / "user.so", source, later, binding, f"-Wl,-rpath,{tmp_path},--disable-new-dtags"
    )
    printed = calls(f"user = CDLL('{user}'); print('loaded', flush=True); user.use()", status=2)
    assert "loaded" in printed and f"called {function}, which" in printed


@pytest.mark.parametrize(
    ("name", "soname", "function"),
    [
        ("libcuda.so.580.1", "libcuda.so.1", "cuDeviceGetCount"),
        ("libcuda.so", "libcuda.so.1", "cuDeviceGetCount"),
        ("renamed.so", "libcuda.so.1", "cuDeviceGetCount"),
        ("libnvidia-ml.so.1", "libnvidia-ml.so.1", "nvmlDeviceGetCount_v2"),
    ],
)
def test_a_real_driver_is_not_reached_by_its_path(tmp_path, name, soname, function):
    source = f"int {function}(int *count) {{ *count = 8; return 0; }}"
    real = library(tmp_path / name, source, f"-Wl,-soname,{soname}")
    code = f"cuda = CDLL('{real}'); print(made('{function}'))"
    assert (calls(code), calls(code, LD_AUDIT="")) == ("1\n", "8\n")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            LOOK_UP.format("cuFuture"),
            "called cuFuture, which",
        ),
        (
            LOOK_UP.format("cuStreamGetCtx"),
            "called cuStreamGetCtx_v2, which",
        ),
        ("made('cudaDeviceGetAttribute', 999, 0)", "cuDeviceGetAttribute for item 999"),
        ("made('cudaMallocAsync', 4, 0)", "backend:cudaMallocAsync"),
        ("made('cuGetExportTable', 0)", "its own copy of CUDA's runtime"),
        ("made('cudaIpcGetMemHandle', 0)", "shares GPU memory with another process"),
    ],
)
def test_the_reason_to_stop_is_given(code, reason):
    assert reason in calls(code, status=2)


def test_the_command_names_an_unknown_call_and_shows_its_card_whatever_was_hidden(dry_run):
    script = f"""
        import ctypes
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        ctypes.CDLL("{installed("libcudart")}").cudaMallocPitch()
    """
    assert "called cudaMallocPitch" in dry_run(script, status=2, CUDA_VISIBLE_DEVICES="").stderr
