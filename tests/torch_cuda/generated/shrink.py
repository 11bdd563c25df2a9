"""Cuts a failing program down to the steps that matter, and prints it.

Usage: python -m generated.shrink adapter|hooks SEED
"""

import sys
from dataclasses import replace

from .execute import execute
from .generator import generate
from .isolate import isolated
from .rule import Wrong, judge


def failure_of(program, allocator, kind=None):
    """How a program that is right, and that runs on PyTorch's allocator, fails on another."""
    try:
        judge(program)
    except Wrong:
        return None
    result = isolated(allocator, execute, program)
    if "failure" not in result or kind not in (None, result["failure"]):
        return None
    return None if "failure" in isolated("pytorch", execute, program) else result


def shrink(program, allocator, failure):
    length = len(program.steps) // 2
    while length > 0:
        count = len(program.steps)
        # From the end, since later steps depend on earlier ones.
        for start in reversed(range(0, count, length)):
            shorter = replace(
                program, steps=program.steps[:start] + program.steps[start + length :]
            )
            if again := failure_of(shorter, allocator, failure["failure"]):
                program, failure = shorter, again
        if length > 1 or len(program.steps) == count:
            length //= 2
    return program, failure


def main(allocator, seed):
    program = generate(int(seed))
    failure = failure_of(program, allocator)
    if failure is None:
        sys.exit(f"seed {seed} passes, or fails on PyTorch's allocator too")
    program, failure = shrink(program, allocator, failure)
    print(program, failure["details"], sep="\n\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
