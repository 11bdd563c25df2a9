"""Python's ways with files, for programs.sh."""

import importlib
import multiprocessing
import os
import shutil
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import shared_memory
from pathlib import Path


def publish(number):
    for _ in range(20):
        os.makedirs(f"data/shared/{number % 2}", exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir="data/shared", delete=False) as draft:
            draft.write("whole")
        os.replace(draft.name, "data/shared/result")
        assert Path("data/shared/result").read_text() == "whole"
        with open("data/rows", "a") as rows:
            rows.write("x")


context = multiprocessing.get_context("fork")
with context.Pool(2) as pool, ThreadPoolExecutor(2) as threads:
    in_processes = pool.map_async(publish, range(4))
    list(threads.map(publish, range(4)))
    in_processes.get()
print(sorted(os.listdir("data/shared")), os.path.getsize("data/rows"))

with context.Manager() as manager:
    print(manager.list([1, 2])[:])
with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
    server.bind("data/socket")
    server.listen()
    client.connect("data/socket")
    print(server.getsockname(), client.getpeername(), Path("data/socket").is_socket())
os.remove("data/socket")

made = shared_memory.SharedMemory(create=True, size=10)
made.buf[0] = 7
found = shared_memory.SharedMemory(made.name)
print(found.buf[0], os.path.exists(f"/dev/shm/{made.name}"))
made.unlink()

sys.path.insert(0, "data")
print(importlib.util.find_spec("generated"))
Path("data/generated.py").write_text("print('imported')")
importlib.import_module("generated")

with tempfile.TemporaryFile(dir="data") as nameless:
    print(nameless.write(b"abc"))
shutil.copytree("data", "copied")
shutil.rmtree("data")
print(sorted(os.listdir("copied")), os.path.exists("data"))
