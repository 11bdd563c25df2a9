"""What scenarios need, on the stand-in and on a GPU."""

import contextlib
import ctypes

import torch

MIB = 1 << 20
SCENARIOS = {}

process = ctypes.CDLL(None)
ON_STANDIN = hasattr(process, "standin_set")


class Unavailable(Exception):
    """The scenario cannot run here."""


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def require(condition, what):
    if not condition:
        raise Unavailable(f"needs {what}")


def set_standin(name, value):
    process.standin_set(name.encode(), ctypes.c_int64(value))


def check_driver_rules():
    if ON_STANDIN:
        process.standin_first_violation.restype = ctypes.c_char_p
        assert not process.standin_first_violation(), process.standin_first_violation()


def block(size, device="cuda"):
    return torch.empty(int(size), dtype=torch.uint8, device=device)


def filled(size, byte, device="cuda"):
    """By a copy, since the stand-in's kernels do nothing."""
    return torch.full((int(size),), byte, dtype=torch.uint8).to(device)


def contents(tensor):
    host = tensor.cpu()
    return sorted({int(host.min()), int(host.max())})


def is_plain(tensor):
    """Whether it is memory that cudaIpcGetMemHandle takes."""
    address = ctypes.c_void_p(tensor.data_ptr())
    if ON_STANDIN:  # where a refusal would count as a broken rule
        return bool(process.standin_is_plain(address))
    driver = ctypes.CDLL("libcuda.so.1")
    return driver.cuIpcGetMemHandle(ctypes.create_string_buffer(64), address) == 0


def cap(size):
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(size / total)
    return total


def stat(name, device=0):
    return torch.cuda.memory_stats(device)[name]


def requests():
    """The statistics that depend on the program alone."""
    families = ("allocation.", "active.", "requested_bytes.", "num_ooms")
    return {key: n for key, n in torch.cuda.memory_stats().items() if key.startswith(families)}


def blocks_in(segments, state="active_allocated"):
    found = (each for segment in segments for each in segment["blocks"])
    return sorted(each["requested_size"] for each in found if each["state"] == state)


def segments_of(pool):
    return [each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == pool]


def reserved_by(pool):
    return sum(each["total_size"] for each in segments_of(pool))


def outcome(action):
    """The name of the exception's class, or None."""
    try:
        action()
    except Exception as error:
        return type(error).__name__
    return None


@contextlib.contextmanager
def held_up(stream):
    """Work that is queued on the stream in this block does not finish within it."""
    if ON_STANDIN:
        set_standin("stalled", 1)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(2_000_000_000)
    yield
    if ON_STANDIN:
        set_standin("stalled", 0)
