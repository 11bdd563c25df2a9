"""tally_onnxruntime_install in the wheel's C library, and our declarations against its header."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
from adapters import onnx_model

OUR_HEADER = "src/device/onnxruntime_api.h"
TYPES = {
    "th_ort_allocator": "OrtAllocator",
    "th_ort_api": "OrtApi",
    "th_ort_api_base": "OrtApiBase",
    "th_ort_operator": "OrtCustomOp",
}
CONSTANTS = {
    "TH_ORT_FAIL": "ORT_FAIL",
    "TH_ORT_REQUIRED": "INPUT_OUTPUT_REQUIRED",
    "TH_ORT_FLOAT": "ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT",
    "TH_ORT_LOGGING_LEVEL_WARNING": "ORT_LOGGING_LEVEL_WARNING",
    "TH_ORT_DEVICE_ALLOCATOR": "OrtDeviceAllocator",
    "TH_ORT_MEM_TYPE_DEFAULT": "OrtMemTypeDefault",
}
# This spells one of their types as we do, with int for each enum.
RESPELLING = """
#include <onnxruntime_c_api.h>
#include <type_traits>
#include "ours.h"
template <class T> struct Ours { using type = std::conditional_t<std::is_enum_v<T>, int, T>; };
template <class T> using ours = typename Ours<T>::type;
template <class T> struct Ours<T *> { using type = ours<T> *; };
template <class T> struct Ours<const T> { using type = const ours<T>; };
template <class R, class... A> struct Ours<R(A...)> { using type = ours<R>(ours<A>...); };
template <class R, class... A> struct Ours<R(A...) noexcept> : Ours<R(A...)> {};
"""
PROGRAM = r"""
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <tallyheap/onnxruntime.h>
#include <tallyheap/views.h>

#define REQUIRE(fact) ((fact) ? 0 : (fprintf(stderr, "failed: %s\n", #fact), exit(1), 0))
#define ORT(call) REQUIRE(api->call == NULL)
static const OrtApi *api;
static OrtMemoryInfo *memory;
static float x[3000 * 256];

static OrtSession *load(OrtEnv *environment, int is_installed) {
    OrtSessionOptions *options;
    OrtSession *session;
    ORT(CreateSessionOptions(&options));
    if (is_installed) {
        THE_MANUALS_EXAMPLE
        REQUIRE(status == NULL);
    } else {
        ORT(CreateSession(environment, "model.onnx", options, &session));
    }
    api->ReleaseSessionOptions(options);
    return session;
}

static OrtStatus *run(OrtSession *session, int64_t rows, OrtValue **output) {
    const char *from = "x", *to = "y";
    OrtValue *input = *output = NULL;
    ORT(CreateTensorWithDataAsOrtValue(memory, x, sizeof x, (int64_t[]){rows, 256}, 2,
                                       ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    const OrtValue *given = input;
    OrtStatus *status = api->Run(session, NULL, &from, &given, 1, &to, 1, output);
    api->ReleaseValue(input);
    return status;
}

static void *data(OrtValue *value) {
    void *bytes;
    ORT(GetTensorMutableData(value, &bytes));
    return bytes;
}

static tally_stats books(tally_allocator *cpu) {
    tally_stats stats = TALLY_INIT(tally_stats);
    REQUIRE(tally_get_stats(cpu, &stats) == TALLY_OK);
    return stats;
}

static void check_statistics(OrtSession *session, tally_allocator *cpu) {
    OrtAllocator *allocator;
    OrtKeyValuePairs *pairs;
    ORT(CreateAllocator(session, memory, &allocator));
    ORT(AllocatorGetStats(allocator, &pairs));
#define FIGURE(key) atoll(api->GetKeyValue(pairs, key))
    const tally_stats stats = books(cpu);
    REQUIRE(FIGURE("InUse") == stats.allocated.all.current && FIGURE("InUse") > 500 * 1024);
    REQUIRE(FIGURE("MaxInUse") == stats.allocated.all.peak);
    REQUIRE(FIGURE("TotalAllocated") == stats.committed.all.current);
    REQUIRE(FIGURE("NumAllocs") == stats.num_allocs);
    REQUIRE(FIGURE("NumArenaExtensions") == stats.num_driver_allocs);
    REQUIRE(FIGURE("NumArenaShrinkages") == stats.num_driver_frees);
    REQUIRE(FIGURE("Limit") == 16 << 20);
    tally_xla_stats view;
    REQUIRE(tally_get_xla_stats(cpu, &view) == TALLY_OK);
    REQUIRE(FIGURE("MaxAllocSize") == view.largest_alloc_size);
    if (api->GetKeyValue(pairs, "RequestedInUse"))
        REQUIRE(FIGURE("RequestedInUse") == stats.requested.all.current);
    api->ReleaseKeyValuePairs(pairs);
    api->ReleaseAllocator(allocator);
}

int main(void) {
    tally_allocator *cpu;
    REQUIRE(tally_default_allocator(TALLY_CPU, &cpu) == TALLY_OK);
    api = OrtGetApiBase()->GetApi(23);
    ORT(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
    for (size_t i = 0; i < sizeof x / sizeof *x; i++)
        x[i] = (float)(i % 1009) / 1009;
    /* The second environment is a new one, and may lie where the first did. */
    for (int round = 0; round < 2; round++) {
        OrtEnv *environment;
        OrtValue *expected, *output;
        ORT(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &environment));
        OrtSession *ours = load(environment, 1), *theirs = load(environment, 0);
        REQUIRE(run(theirs, 500, &expected) == NULL);
        OrtStatus *failure = run(ours, 3000, &output);
        REQUIRE(failure && strstr(api->GetErrorMessage(failure), "(over_limit)"));
        api->ReleaseStatus(failure);
        REQUIRE(run(ours, 500, &output) == NULL);
        api->ReleaseSession(ours);
        api->ReleaseSession(theirs);
        ours = load(environment, 1);
        check_statistics(ours, cpu);
        api->ReleaseSession(ours);
        api->ReleaseEnv(environment);

        REQUIRE(tally_trim(cpu) == TALLY_OK && books(cpu).blocks.all.current == 1);
        REQUIRE(memcmp(data(output), data(expected), 500 * 1024) == 0);
        api->ReleaseValue(output);
        api->ReleaseValue(expected);
        REQUIRE(books(cpu).blocks.all.current == 0 && tally_verify(cpu) == TALLY_OK);
    }
}
"""


@pytest.fixture
def headers():
    folder = Path(sys.prefix, "include/onnxruntime")
    if not folder.is_dir():
        pytest.skip("no onnxruntime_c_api.h: `make onnxruntime-headers` fetches it with micromamba")
    return folder


@pytest.fixture
def library():
    package = Path(importlib.util.find_spec("onnxruntime").origin).parent
    [found] = package.glob("capi/libonnxruntime.so.*")
    return found


def complaints_about(header, headers):
    lines = [RESPELLING]
    lines += [f"template <> struct Ours<{t}> {{ using type = {o}; }};" for o, t in TYPES.items()]
    facts = {theirs: f"int({ours}) == int({theirs})" for ours, theirs in CONSTANTS.items()}
    facts["OrtAllocator"] = "sizeof(th_ort_allocator) == sizeof(OrtAllocator)"
    facts["OrtCustomOp"] = "sizeof(th_ort_operator) == sizeof(OrtCustomOp)"
    for ours, theirs in TYPES.items():
        [body] = re.findall(rf"struct {ours} \{{(.*?)\}}", header, re.DOTALL)
        for field in re.findall(r"\(\*(\w+)\)", body):
            facts[field] = (
                f"offsetof({ours}, {field}) == offsetof({theirs}, {field}) && "
                f"std::is_same_v<decltype({ours}::{field}), ours<decltype({theirs}::{field})>>"
            )
    lines += [f'static_assert({fact}, "differs: {name}.");' for name, fact in facts.items()]
    Path("ours.h").write_text(header)
    Path("check.cpp").write_text("\n".join(lines))
    command = ["c++", "-std=c++17", "-w", "-fsyntax-only", "-isystem", headers, "check.cpp"]
    return subprocess.run(command, capture_output=True, text=True).stderr


def test_our_declarations_agree_with_the_header(checkout, headers):
    assert complaints_about((checkout / OUR_HEADER).read_text(), headers) == ""


def test_wrong_declarations_are_found(checkout, headers):
    header = (checkout / OUR_HEADER).read_text()
    mistakes = {
        "GetSharedAllocator": ("(297, 375)", "(297, 374)"),
        "CreateEnv": ("(*CreateEnv)(int, ", "(*CreateEnv)("),
        "ORT_FAIL": ("FAIL = 1", "FAIL = 2"),
    }
    for right, wrong in mistakes.values():
        header = header.replace(right, wrong)
    assert set(re.findall(r"differs: (\w+)\.", complaints_about(header, headers))) == set(mistakes)


@pytest.mark.parametrize("tallyheap", ["libtallyheap.so", "libtallyheap.a"])
def test_a_c_program(checkout, build, headers, library, succeed, tallyheap):
    [example] = re.findall(r"```c\n(.*?)```", (checkout / "docs/onnxruntime.md").read_text(), re.S)
    Path("main.c").write_text(PROGRAM.replace("THE_MANUALS_EXAMPLE", example))
    Path("model.onnx").write_bytes(onnx_model.model())
    Path("libonnxruntime.so.1").symlink_to(library)
    includes = ("-I", checkout / "include", "-isystem", headers)
    succeed("cc", "-Wall", "-Werror", *includes, "main.c", build / "lib" / tallyheap, library)
    finished = succeed("./a.out", LD_LIBRARY_PATH=f".:{build}/lib", TALLYHEAP_CONF="limit:16MiB")
    assert finished.stderr == ""


def test_the_c_library_and_the_python_module_share_the_books(checkout, python):
    Path("model.onnx").write_bytes(onnx_model.model())
    python(f"""
        import sys, onnxruntime
        sys.path.append({str(checkout / "bench")!r})
        from onnx_session import Session
        from tallyheap._library import library

        options = onnxruntime.SessionOptions()
        tallyheap.onnxruntime.install(options)
        in_c = Session()
        assert library.tally_onnxruntime_install(in_c.base, in_c.environment, in_c.options) == 0
        in_c.load("model.onnx")
        alone = in_c.statistic("InUse")
        in_python = onnxruntime.InferenceSession("model.onnx", options)
        assert in_c.statistic("InUse") == 2 * alone == tallyheap.stats().allocated_bytes > 0
    """)


def test_what_cannot_work_is_refused(python):
    python("""
        import ctypes
        from ctypes import CFUNCTYPE, addressof, c_uint32, c_void_p
        from tallyheap._library import library

        def refusal(version, table=None, environment=1, options=1):
            text = ctypes.create_string_buffer(version)
            get_api = CFUNCTYPE(c_void_p, c_uint32)(lambda _: table)
            get_version = CFUNCTYPE(c_void_p)(lambda: addressof(text))
            base = (c_void_p * 2)(*(ctypes.cast(each, c_void_p) for each in (get_api, get_version)))
            install = library.tally_onnxruntime_install
            status = install(base, c_void_p(environment), c_void_p(options))
            message = library.tally_last_error()
            return f"{library.tally_status_name(status).decode()}: {message.decode()}"

        # A table that lies in libc has no C++ library among its dependencies.
        in_libc = ctypes.cast(ctypes.CDLL("libc.so.6").getpid, c_void_p).value
        assert refusal(b"1.22.0", in_libc).startswith("unsupported: ONNX Runtime 1.22.0 lacks")
        assert refusal(b"2.0.0").startswith("unsupported: ONNX Runtime 2.0.0 lacks")
        assert refusal(b"1.23.0", in_libc).startswith("unsupported: this ONNX Runtime is not")
        assert refusal(b"1.23.0", environment=None) == "invalid_argument: `environment` is NULL"
        assert refusal(b"1.23.0", options=None) == "invalid_argument: `options` is NULL"
    """)
