"""Files that are too large, or large and of another kind, are refused without being loaded."""

import gzip
import os
import resource

import pytest
from trace_files import GIB, MIB, lifetimes


def is_sanitized(program):
    return b"__asan_init" in program.read_bytes()


@pytest.fixture
def refusal(cli, program):
    def limit_memory():
        if not is_sanitized(program):
            resource.setrlimit(resource.RLIMIT_AS, (128 * MIB, 128 * MIB))

    def report(path):
        done = cli("report", path, preexec_fn=limit_memory)
        path.unlink()
        assert done.returncode == 2
        return done.stderr

    return report


@pytest.mark.parametrize(
    ("start", "size", "words"),
    [
        (b"\x80\x04", 65 * GIB, "exceeds the limit"),
        (b"PK\x03\x04", GIB, "such as a checkpoint"),
        (b"epoch 1: loss 2.3\n", 65 * GIB, "starts with 'epoch 1"),
    ],
    ids=["snapshot", "checkpoint", "log"],
)
def test_a_huge_file_is_refused_by_its_start(refusal, save, start, size, words):
    path = save(start)
    os.truncate(path, size)
    assert words in refusal(path)


def test_a_log_is_searched_without_being_held(refusal, save):
    assert "starts with 'loss" in refusal(save(gzip.compress(b"loss 2\r\n" * MIB) * 17))


def test_json_that_outgrows_the_memory_is_not_called_invalid(refusal, program, save):
    if is_sanitized(program):
        pytest.skip("AddressSanitizer cannot run under a limit on addresses")
    assert "out of memory" in refusal(save("[" + "{}," * (20 * MIB // 3) + "{}]"))


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda text: gzip.compress(text.encode(), 1), lambda text: text.encode("utf-16")],
    ids=["plain", "gzip", "utf-16"],
)
def test_a_large_table_is_read_to_its_end(replay, encode):
    text = lifetimes((0, 2, 100)) + ("# " + "x" * 999 + "\n") * 6000 + "1,1,2,50\n"
    assert replay.peak(encode(text)) == 150
