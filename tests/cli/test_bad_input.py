"""Files of other kinds are named, and no message lets its input steer the terminal."""

import io
import json
import sqlite3
import struct
import tarfile
import zipfile

import pytest
from trace_files import lifetimes


def zipped(name):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        archive.writestr(name, "x")
    return out.getvalue()


def tarred():
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("job.tally"))
    return out.getvalue()


KINDS = {
    "a checkpoint from torch.save": zipped("model/data.pkl"),
    "an Office file": zipped("[Content_Types].xml"),
    "a tar archive": tarred(),
    "a safetensors checkpoint": struct.pack("<Q", 40) + b'{"weight":{"dtype":"F32"}}',
    "Nsight Systems": b"NVIDIA Tegra Profiler Report 2024.5\n\0\0",
    "a memory timeline": json.dumps([[1798563916878562], [[0, 512]]]),
    "a notebook with no": json.dumps({"cells": [{"cell_type": "code"}]}),
    "memory_stats()": json.dumps({"allocated_bytes.all.peak": 1}),
    "memory_summary()": "|====|\n|   PyTorch CUDA memory summary, device ID 0   |\n",
    "nvidia-smi": "Mon May 4\n| NVIDIA-SMI 550.54   Driver Version: 550.54 |\n",
    "of JAX or XLA": "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
    "of TensorFlow": "ResourceExhaustedError: OOM when allocating tensor with shape[32,64]",
    "of CuPy": "OutOfMemoryError: Out of memory allocating 1,024 bytes (allocated so far: 0 bytes)",
    "killed for lack of host memory": "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0",
    "has no out-of-memory message": "epoch 1: loss 0.3\n",
    "UTF-16 without its byte-order mark": lifetimes((0, 1, 8)).encode("utf-16-le"),
    "it starts with '[rank0]: done'": "[rank0]: done\n",
}


@pytest.mark.parametrize(("words", "content"), KINDS.items(), ids=KINDS)
def test_a_known_kind_is_named(replay, words, content):
    assert words in replay.refusal(content)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("memscope_dump", "msMemScope; have it write CSV with --data-format=csv"),
        ("StringIds", "Nsight"),
        ("other", "SQLite"),
    ],
)
def test_a_database_is_named(cli, tmp_path, table, words):
    database = sqlite3.connect(tmp_path / "dump.db")
    database.execute(f"CREATE TABLE {table} (id)")
    database.close()
    assert words in cli("report", tmp_path / "dump.db").stderr


@pytest.mark.parametrize(
    "command",
    [
        "BAD",
        "report BAD",
        "report FILE --BAD",
        "report FILE --top BAD",
        "report FILE --device BAD",
        "report FILE --html BAD/page.html",
        "leaks FILE BAD",
        "diff FILE BAD",
        "export FILE BAD/a.csv",
        "export FILE a.csv --format BAD",
        "replay BAD",
        "check --backend BAD",
        "run -- BAD",
        "run --record BAD/a.tally -- true",
    ],
)
def test_control_characters_in_an_argument_are_escaped(cli, save, tmp_path, command):
    path = save(lifetimes((0, 1, 8)))
    words = [
        word.replace("BAD", "é\x1b[2J\n\x9b\udc9b").replace("FILE", str(path))
        for word in command.split()
    ]
    done = cli(*words, cwd=tmp_path)
    assert done.returncode != 0
    assert "é\\x1b[2J\\x0a\\x9b\\x9b" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    "name", [b"\xf4\x90\x80\x80", b"\xf8\x88\x80\x80\x80", b"\xed\xa0\x80", b"\xff"]
)
def test_a_name_that_is_not_utf8_still_gives_json(ask, save, name):
    path = save(lifetimes((0, 1, 8)), "a" + name.decode(errors="surrogateescape") + "z")
    assert ask("report", path)["file"].endswith("z")
