"""Runs each program of `labelled` in a fork, or only those that are named."""

import gc
import os
import sys
import traceback
from pathlib import Path

import torch
import torch._dynamo
from labelled import holders, labels, tracker, unnoticed  # noqa: F401 (they fill CASES)
from labelled.support import CASES

import tallyheap


def run_in_fork(function):
    folder = Path(function.__name__)
    folder.mkdir()
    if os.fork() == 0:
        os.chdir(folder)
        os.dup2(os.open("stderr", os.O_WRONLY | os.O_CREAT), 2)
        try:
            function()
            Path("passed").touch()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()


if __name__ == "__main__":
    torch.set_num_threads(1)
    tallyheap.torch.install("cpu")
    tallyheap.numpy.install()
    gc.freeze()  # or each fork's search for models would copy all pages
    for each in CASES:
        if each.__name__ in sys.argv or len(sys.argv) == 1:
            run_in_fork(each)
    os._exit(0)
