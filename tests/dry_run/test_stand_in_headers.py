"""The stand-in driver and runtime are written without NVIDIA's headers. This holds them against
those that come with the installed PyTorch."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from stand_in import JOBS

CHECKOUT = JOBS.parents[2]
SOURCE = CHECKOUT / "src/dry_run"
THEIRS = "#include <cuda.h>\n#include <cuda_runtime_api.h>\n"
OURS = '#include "dry_run/runtime/runtime.h"\n'
# Their pointers are not const, and yet are inputs: a compiler's options, and a tensor's address.
ONLY_READ = {"cudaLibraryLoadData", "cuTensorMapEncodeTiled", "cuTensorMapEncodeIm2col"}
# Of these we use only the start.
SHORTER = {"th_launch", "th_pointer_attributes"}
FIELDS = {
    (
        "th_device_identity",
        "struct cudaDeviceProp",
    ): "name=name uuid=uuid total_bytes=totalGlobalMem",
    (
        "th_pointer_attributes",
        "struct cudaPointerAttributes",
    ): "type=type device=device device_pointer=devicePointer host_pointer=hostPointer",
    (
        "th_kernel_attributes",
        "struct cudaFuncAttributes",
    ): "max_threads=maxThreadsPerBlock registers=numRegs ptx_version=ptxVersion "
    "binary_version=binaryVersion max_dynamic_shared_bytes=maxDynamicSharedSizeBytes",
    (
        "th_launch",
        "cudaLaunchConfig_t",
    ): "grid=gridDim block=blockDim shared_bytes=dynamicSmemBytes stream=stream",
    ("th_cu_launch", "CUlaunchConfig"): "stream=hStream",
}


@pytest.fixture(scope="module")
def gcc():
    wheels = Path(sysconfig.get_path("platlib"), "nvidia")
    header = next(wheels.glob("*/include/cuda_runtime_api.h"))
    fallback = CHECKOUT / "python/tallyheap/torch_cuda/fallback"
    flags = ["-D_GNU_SOURCE", f"-I{SOURCE.parent}", f"-I{header.parent}", f"-idirafter{fallback}"]

    def run(source, *options):
        command = ["gcc", *flags, "-xc", "-", *options]
        finished = subprocess.run(command, input=source, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return run


@pytest.fixture
def evaluate(gcc, tmp_path):
    def run(includes, expressions, *sources):
        expressions = sorted(set(expressions))
        lines = "".join(f'printf("%ld\\n", (long)({each}));\n' for each in expressions)
        gcc(
            f"{includes}\n#include <stdio.h>\nint main(void) {{ {lines} }}",
            *sources,
            "-o",
            tmp_path / "a",
        )
        return dict(
            zip(expressions, map(int, subprocess.check_output(tmp_path / "a").split()), strict=True)
        )

    return run


def place(struct, field):
    """The offset and the size, in one number."""
    return f"offsetof({struct}, {field}) * 1000 + sizeof((({struct} *)0)->{field})"


def test_constants_and_the_devices_fields(gcc):
    source = """
        #include "dry_run/driver/attributes.h"
        #include "dry_run/runtime/device_fields.h"
        #define SAME(name, number) _Static_assert((name) == (number), #name);
        CONSTANTS
        #define ATTRIBUTE(name, number, value) SAME(CU_DEVICE_ATTRIBUTE_##name, number)
        TH_GPU_ATTRIBUTES(ATTRIBUTE)
        #define IS_13 (CUDART_VERSION >= 13000)
        #define FIELD(name, attribute, size, in_12, in_13) \\
            SAME(offsetof(struct cudaDeviceProp, name), IS_13 ? in_13 : in_12) \\
            SAME(sizeof(((struct cudaDeviceProp *)0)->name), size)
        TH_DEVICE_FIELDS(FIELD)
        #if !IS_13
        TH_DEVICE_FIELDS_ONLY_IN_12(FIELD)
        #endif
        SAME(sizeof(struct cudaDeviceProp),
             IS_13 ? TH_DEVICE_PROPERTIES_SIZE_13 : TH_DEVICE_PROPERTIES_SIZE_12)
    """
    constants = re.findall(r"X(\(CU\w+, -?\d+\))", (SOURCE / "driver/api.h").read_text())
    assert len(constants) > 20
    gcc(
        THEIRS + source.replace("CONSTANTS", "".join(f"SAME{each}" for each in constants)),
        "-fsyntax-only",
    )


def test_structs(evaluate):
    pairs = [
        (place(our_struct, field.split("=")[0]), place(their_struct, field.split("=")[1]))
        for (our_struct, their_struct), fields in FIELDS.items()
        for field in fields.split()
    ]
    ours, theirs = evaluate(OURS, dict(pairs)), evaluate(THEIRS, dict(pairs).values())
    assert [pair for pair in pairs if ours[pair[0]] != theirs[pair[1]]] == []


def prototypes(gcc, source, listing):
    """The types of each function's parameters, from its first declaration."""
    gcc(source, "-fsyntax-only", "-aux-info", listing)
    found = re.findall(r":NC \*/ extern [^(]*?\b(cu\w+) \((.*)\);", listing.read_text())
    return {
        name: [] if types == "void" else re.split(r", (?![^(]*\))", types) for name, types in found
    }


def measures(type_name):
    """The size of a parameter, and of what it points at if that can be told."""
    target = type_name.removesuffix("*").strip()
    is_told = target != type_name and target.removeprefix("const ") not in ("void", "th_cu_edge")
    return [f"sizeof({each})" for each in [type_name, target][: 1 + is_told]]


def test_functions_take_what_nvidias_take_and_ignore_no_output(gcc, evaluate, tmp_path):
    release = evaluate(THEIRS, ["CUDART_VERSION"])["CUDART_VERSION"] // 1000
    theirs, ours = prototypes(gcc, THEIRS, tmp_path / "listing"), {}
    for file in [*SOURCE.glob("driver/*.c"), *SOURCE.glob("runtime/*.c")]:
        if file.name != "unserved.c":
            found = prototypes(gcc, f'#include "{file}"', tmp_path / "listing")
            ours |= {name.removesuffix(f"_in_{release}"): types for name, types in found.items()}
    ours = {name: types for name, types in ours.items() if name in theirs}
    assert len(ours) > 160
    our_sizes, their_sizes = (
        evaluate(
            includes, [size for name in ours for each in side[name] for size in measures(each)]
        )
        for includes, side in [(OURS, ours), (THEIRS, theirs)]
    )
    for name, types in ours.items():
        assert len(types) <= len(theirs[name]), name
        for our_type, their_type in zip(types, theirs[name], strict=False):
            for our, their in zip(measures(our_type), measures(their_type), strict=False):
                is_start = (
                    any(each in our for each in SHORTER) and our_sizes[our] < their_sizes[their]
                )
                assert our_sizes[our] == their_sizes[their] or is_start, (name, our, their)
        ignored = theirs[name][len(types) :]
        outputs = [each for each in ignored if "*" in each and not each.startswith("const")]
        assert not outputs or name in ONLY_READ, name


def test_every_cards_limits_and_occupancy_are_those_of_nvidias_calculator(evaluate):
    source = """
        #include "dry_run/driver/attributes.h"
        #include "dry_run/driver/properties.h"
        #include <stdio.h>
        #include <cuda_occupancy.h>
        #define GET(name) (th_gpu_attribute(card, TH_GPU_##name, &value), value)

        static int differences(const th_gpu_card *card) {
            int value, count = 0;
            cudaOccDeviceProp device = {.computeMajor = card->major, .computeMinor = card->minor};
            device.numSms = 1;
            device.maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK);
            device.maxThreadsPerMultiprocessor = GET(MAX_THREADS_PER_MULTIPROCESSOR);
            device.regsPerBlock = device.regsPerMultiprocessor = GET(MAX_REGISTERS_PER_BLOCK);
            device.warpSize = GET(WARP_SIZE);
            device.sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK);
            device.sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
            device.sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
            device.reservedSharedMemPerBlock = GET(RESERVED_SHARED_MEMORY_PER_BLOCK);
            cudaOccFuncAttributes kernel = {.maxThreadsPerBlock = 1024, .numRegs = 32,
                .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
                .maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin};
            cudaOccDeviceState state = {CACHE_PREFER_NONE, SHAREDMEM_CARVEOUT_DEFAULT};
            size_t larger = device.sharedMemPerMultiprocessor + 1;
            count += cudaOccAlignUpShmemSizeVoltaPlus(&larger, &device) == CUDA_OCC_SUCCESS;
            for (int threads = 32; threads <= 1024; threads += 48)
                for (size_t shared = 0; shared <= device.sharedMemPerBlockOptin; shared += 1000) {
                    cudaOccResult result = {0};
                    cudaOccMaxActiveBlocksPerMultiprocessor(
                        &result, &device, &kernel, &state, threads, shared);
                    count += result.activeBlocksPerMultiprocessor !=
                             th_gpu_resident_blocks(card, threads, shared);
                }
            return count;
        }
    """
    files = [
        SOURCE / name for name in ("cards.c", "order.c", "driver/properties.c", "driver/unknown.c")
    ]
    names = re.findall(r'\{"([\w-]+)", ', files[0].read_text())
    assert len(names) > 10
    found = evaluate(source, [f'differences(th_gpu_card_find("{name}"))' for name in names], *files)
    assert {card: count for card, count in found.items() if count} == {}
