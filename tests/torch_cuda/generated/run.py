"""Runs programs on one allocator, and writes how each of them ended as JSON.

Usage: python -m generated.run pytorch|adapter|hooks OUTPUT SEED|SHAPE...
"""

import json
import sys
from pathlib import Path

from .execute import execute
from .generator import generate
from .isolate import isolated
from .shapes import SHAPES


def run(allocator, job):
    if job in SHAPES:
        return isolated(allocator, SHAPES[job])
    return isolated(allocator, execute, generate(int(job)))


def main(allocator, output, *jobs):
    Path(output).write_text(json.dumps({job: run(allocator, job) for job in jobs}))


if __name__ == "__main__":
    main(*sys.argv[1:])
