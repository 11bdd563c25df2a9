"""Where a small model's memory goes: by purpose with tags, and by step with scopes.

python examples/scopes.py
"""

import numpy as np

import tallyheap
from tallyheap.testing import assert_allocations, assert_no_leak

LAYERS, WIDTH, TOKENS = 4, 512, 256


def main() -> None:
    tallyheap.numpy.install()
    with tallyheap.tag("weights"):
        weights = [np.full((WIDTH, WIDTH), 0.001, np.float32) for _ in range(LAYERS)]
    with tallyheap.tag("kv_cache"):
        cache = np.zeros((LAYERS, TOKENS, WIDTH), np.float32)

    def prefill() -> None:
        hidden = np.ones((TOKENS, WIDTH), np.float32)
        for layer, weight in enumerate(weights):
            hidden = cache[layer] = hidden @ weight

    with tallyheap.Scope() as scope:
        prefill()
    step = scope.stats()
    print(
        f"prefill needs {step.peak_requested_bytes:,} bytes, and keeps {step.net_requested_bytes}"
    )
    for name, tag in tallyheap.tag_stats().items():
        print(f"{name}: {tag.requested_bytes:,} bytes")

    with assert_no_leak():
        prefill()
    with assert_allocations(0):
        np.matmul(cache[0], weights[0], out=cache[1])


if __name__ == "__main__":
    main()
