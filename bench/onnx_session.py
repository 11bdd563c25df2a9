"""A session through ONNX Runtime's C library, since its Python module gives no statistics."""

import ctypes
import importlib.util
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

# These are constants of onnxruntime_c_api.h, and places in its OrtApi, which only grows at the end.
VERSION, WARNING, INT64 = 23, 2, 7
PLACES = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "DisableMemPattern": 17,
    "SetIntraOpNumThreads": 24,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "CreateCpuMemoryInfo": 69,
    "ReleaseValue": 96,
    "CreateAllocator": 131,
    "GetKeyValue": 297,
    "ReleaseKeyValuePairs": 300,
    "AllocatorGetStats": 319,
}


class Session:
    """It has one thread. Change `options`, and then call `load`."""

    def __init__(self) -> None:
        package = importlib.util.find_spec("onnxruntime")
        assert package is not None and package.origin is not None
        [library] = Path(package.origin).parent.glob("capi/libonnxruntime.so.*")
        get_base = ctypes.CDLL(str(library)).OrtGetApiBase
        get_base.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), c_uint32))
        self.base = get_base()
        self._table = self.base[0](VERSION)
        self.environment = self._make("CreateEnv", WARNING, b"bench")
        self.options = self._make("CreateSessionOptions")
        self._memory = self._make("CreateCpuMemoryInfo", 0, 0)
        self.call("SetIntraOpNumThreads", self.options, 1)

    def _function(self, name: str, result: Any) -> Any:
        return CFUNCTYPE(result)(self._table[PLACES[name]])

    def call(self, name: str, *arguments: object) -> None:
        if status := self._function(name, c_void_p)(*arguments):
            sys.exit(self._function("GetErrorMessage", c_char_p)(c_void_p(status)).decode())

    def _make(self, name: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.call(name, *arguments, byref(made))
        return made

    def load(self, model: str) -> None:
        self._session = self._make("CreateSession", self.environment, model.encode(), self.options)
        self._allocator = self._make("CreateAllocator", self._session, self._memory)

    def _tensor(self, array: NDArray[numpy.int64]) -> c_void_p:
        data = c_void_p(array.ctypes.data), c_size_t(array.nbytes)
        shape = (c_int64 * array.ndim)(*array.shape), c_size_t(array.ndim)
        return self._make("CreateTensorWithDataAsOrtValue", self._memory, *data, *shape, INT64)

    def run(self, inputs: dict[str, NDArray[numpy.int64]], output: str, size: int) -> bytes:
        """Gives a copy of the output, which has `size` bytes."""
        count = len(inputs)
        names = (c_char_p * count)(*(name.encode() for name in inputs))
        values = [self._tensor(array) for array in inputs.values()]
        given = names, (c_void_p * count)(*values), c_size_t(count)
        wanted = (c_char_p * 1)(output.encode()), c_size_t(1)
        result = self._make("Run", self._session, None, *given, *wanted)
        copy = ctypes.string_at(self._make("GetTensorMutableData", result), size)
        for value in *values, result:
            self._function("ReleaseValue", None)(value)
        return copy

    def statistic(self, key: str) -> int:
        pairs = self._make("AllocatorGetStats", self._allocator)
        value = int(self._function("GetKeyValue", c_char_p)(pairs, key.encode()))
        self._function("ReleaseKeyValuePairs", None)(pairs)
        return value
