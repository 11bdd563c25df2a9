"""src/dry_run/libraries is written without NVIDIA's headers. This holds it against them."""

import ctypes
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
SOURCES = sorted((CHECKOUT / "src/dry_run/libraries").glob("*.[ch]"))
HEADERS = ["cublas_v2", "cublasLt", "cudnn", "cufftXt", "cusolverDn", "cusparse", "nccl"]
INCLUDES = "".join(f"#include <{name}.h>\n" for name in HEADERS)
# Host memory plays the device.
SURROUNDINGS = """
#include <stdlib.h>
#include <string.h>
void th_dry_note(void) {}
int cudaMemcpyAsync(void *to, void *from, size_t size) { return !memmove(to, from, size); }
int cudaMemsetAsync(void *to, int value, size_t size) { return !memset(to, value, size); }
void th_dry_stop(void) { abort(); }
"""
ELEMENTS = {"void", "float", "double", "cuComplex", "cuDoubleComplex"}
# Parameters that are not const, although the caller has filled them.
FILLED = {"n", "inembed", "onembed", "config", "commIds", "cooRowsA", "cooColsA", "csrColIndA"}
FILLED_IN = {
    "cublasLtMatmulAlgoConfigSetAttribute": "algo",
    "cusparseXcoosortByRow": "P",
    "cusparseXcsrsort": "P",
}
# Outputs on the host that have the type of a tensor's elements.
ON_HOST = {"h_R_nrmF", "arrayOfElements", "buf"}
PIVOTS = {"P", "devIpiv", "ipiv"}
POISON, ROOM, SIDE, BATCH = b"\xa5", 512, 2, 3
NUMBERS = {"attributeName": 402, "batchSize": BATCH, "sizeInBytes": 4, "idxBase": 0}


def compile_with_headers(*options, source):
    wheels = Path(sysconfig.get_path("platlib"), "nvidia")
    folders = [f"-isystem{each}" for each in wheels.glob("*/include")]
    if not folders:
        pytest.skip("needs the CUDA build of PyTorch")
    fallback = f"-idirafter{CHECKOUT}/python/tallyheap/torch_cuda/fallback"
    command = ["cc", *folders, fallback, *options, "-xc", "-"]
    finished = subprocess.run(command, input=INCLUDES + source, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_constants_and_sizes_are_nvidias():
    text = "".join(each.read_text() for each in SOURCES)
    constants = re.findall(r"\b((?:CUDNN_|CUBLAS_|nccl|cuda|SIZE_OF_)\w+) = (\d+)", text)
    assert len(constants) > 25
    checks = [(re.sub("SIZE_OF_(.*)", r"sizeof(\1)", name), value) for name, value in constants]
    source = "".join(f'_Static_assert({name} == {value}, "{name}");\n' for name, value in checks)
    compile_with_headers("-fsyntax-only", source=source)


def is_output(call, parameter, name):
    if ("*" not in parameter and "[" not in parameter) or parameter.startswith("const"):
        return False
    if name in FILLED or FILLED_IN.get(call) == name:
        return False
    is_tensor = re.match(r"\w+", parameter)[0] in ELEMENTS and "**" not in parameter
    return not is_tensor or name in ON_HOST


def outputs_of(library, call, parameters):
    """Makes the call, and gives the number of bytes that it wrote to each output."""
    arguments, outputs = [], {}
    for parameter in parameters:
        name = re.findall(r"\w+", parameter)[-1]
        if is_output(call, parameter, name):
            outputs[name, parameter] = ctypes.create_string_buffer(POISON * ROOM, ROOM)
            arguments.append(outputs[name, parameter])
        elif parameter.startswith("ncclUniqueId") and "*" not in parameter:
            fields = {"_fields_": [("bytes", ctypes.c_char * 128)]}
            arguments.append(type("Id", (ctypes.Structure,), fields)())
        elif "*" in parameter or re.search(r"(?i)(handle|desc\w*|comm)(_t)? ", parameter):
            arguments.append(ctypes.create_string_buffer(ROOM))
        else:
            arguments.append(ctypes.c_int64(NUMBERS.get(name, SIDE)))
    if outputs:
        assert getattr(library, call)(*arguments) == 0, call
    return {key: len(buffer.raw.rstrip(POISON)) for key, buffer in outputs.items()}


def test_every_output_is_written_whole(tmp_path):
    (tmp_path / "surroundings.c").write_text(SURROUNDINGS)
    files = [tmp_path / "surroundings.c", *(each for each in SOURCES if each.suffix == ".c")]
    path = tmp_path / "libraries.so"
    options = ["-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{CHECKOUT}/src"]
    subprocess.run(["cc", *options, *files, "-o", path], check=True)
    library = ctypes.CDLL(path)
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    calls = re.findall(r" T ((?:cublas|cudnn|cufft|cusolver|cusparse|nccl)\w+)", symbols)
    declared = dict(re.findall(r"(\w+)\s*\(([^()]*)\)\s*;", compile_with_headers("-E", source="")))
    assert [call for call in calls if call not in declared] == []

    wrong, checked = [], 0
    for call in calls:
        parameters = [" ".join(each.split()) for each in declared[call].split(",") if each.strip()]
        for (name, parameter), written in outputs_of(library, call, parameters).items():
            checked += 1
            if re.match(r"size_t|int64_t|void ?\*\*", parameter):
                is_whole = written == 8
            elif "info" in name.lower() and parameter.startswith("int"):
                is_one_each = re.search("(getrf|potrf|evj|svdj|Strided|Xsyev)Batched", call)
                is_whole = written == 4 * (BATCH if is_one_each or "Array" in name else 1)
            elif name in PIVOTS:
                is_whole = written == 4 * SIDE * (BATCH if "Batched" in call else 1)
            elif name.lower() == "lwork":
                is_whole = written == 4
            else:
                is_whole = written >= 4
            if not is_whole:
                wrong.append(f"{call} wrote {written} bytes to {parameter}")
    assert wrong == []
    assert checked > 200
