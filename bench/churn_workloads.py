"""Work that never repeats. Each workload is endless, and yields now and then to be stopped.

They are sized to leave room on a card of 80 GiB, even where every stream keeps its own peak.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from random import Random

from corpus import GIB, MIB
from events import Block, Events

Steps = Iterator[None]

# A decoder of three billion parameters of two bytes. The sizes are bytes for each token.
WIDTH, LAYERS, WORDS = 3072, 28, 128_256
HIDDEN, KEYS, INNER, LOGITS = 2 * WIDTH, 2 * 1024, 2 * 8192, 4 * WORDS
ATTENTION_WEIGHTS = [HIDDEN, *(WIDTH * row for row in (HIDDEN, KEYS, KEYS, HIDDEN))]
LAYER_WEIGHTS = [*ATTENTION_WEIGHTS, HIDDEN, *(3 * [WIDTH * INNER])]
TRAINED_LAYERS = 12
EXPERTS, EXPERTS_PER_TOKEN, EXPERT_INNER = 24, 4, 2 * 768


def between(chance: Random, low: int, high: int) -> int:
    """From `random` alone, the one method whose sequence Python keeps between releases."""
    return low + int((high - low + 1) * chance.random())


def log_between(chance: Random, low: float, high: float) -> int:
    return int(low * (high / low) ** chance.random())


def load_model(heap: Events, layers: list[int]) -> None:
    for size in (WORDS * HIDDEN, *layers):
        heap.alloc(size)


def infer_layer(heap: Events, tokens: int, stream: int = 0) -> None:
    normed = heap.alloc(tokens * HIDDEN, stream)
    projected = heap.alloc(tokens * (HIDDEN + 2 * KEYS), stream)
    attended = heap.alloc(tokens * HIDDEN, stream)
    heap.free(normed, projected)
    gate, up = heap.alloc(tokens * INNER, stream), heap.alloc(tokens * INNER, stream)
    heap.free(gate)
    output = heap.alloc(tokens * HIDDEN, stream)
    heap.free(up, attended, output)


@dataclass
class Request:
    tokens: int
    steps_left: int
    cache: list[Block]


def serving(heap: Events, chance: Random) -> Steps:
    """Continuous batching: a step reads the new prompts and adds a token to the other requests."""
    load_model(heap, LAYERS * LAYER_WEIGHTS)
    running: list[Request] = []
    while True:
        arrivals = min(between(chance, 0, 4), 56 - len(running))
        new = [
            Request(log_between(chance, 40, 12_000), log_between(chance, 4, 120), [])
            for _ in range(arrivals)
        ]
        tokens = max(1, len(running) + sum(request.tokens for request in new))
        for _ in range(LAYERS):
            for request in new:
                request.cache.append(heap.alloc(2 * KEYS * (request.tokens + request.steps_left)))
            infer_layer(heap, tokens)
        running += new
        heap.free(heap.alloc(LOGITS * max(1, len(running))))
        for request in running:
            request.steps_left -= 1
            if request.steps_left == 0:
                heap.free(*request.cache)
        running = [request for request in running if request.steps_left > 0]
        yield


def generation(heap: Events, chance: Random) -> Steps:
    """One batch at a time, whose keys and values are copied to larger blocks for every token."""
    load_model(heap, LAYERS * LAYER_WEIGHTS)
    while True:
        batch, prompt = between(chance, 1, 24), log_between(chance, 48, 3000)
        cache: list[Block] = []
        for length in range(prompt, prompt + between(chance, 4, 40)):
            for _ in range(LAYERS):
                for _ in ("keys", "values"):
                    cache.append(heap.alloc(batch * length * KEYS))
                    if length > prompt:
                        heap.free(cache.pop(0))
                infer_layer(heap, batch if length > prompt else batch * prompt)
            heap.free(heap.alloc(batch * LOGITS))
            yield
        heap.free(*cache)


def train_step(heap: Events, tokens: int, saved_sizes: list[list[int]], weights: list[int]) -> None:
    """Each layer keeps its activations until the backward pass has made their gradients."""
    saved = []
    for sizes in saved_sizes:
        scratch = heap.alloc(2 * tokens * HIDDEN)
        saved.append([heap.alloc(size) for size in sizes])
        heap.free(scratch)
    logits, probabilities = heap.alloc(tokens * LOGITS // 2), heap.alloc(tokens * LOGITS)
    heap.free(logits)
    flowing = heap.alloc(tokens * LOGITS // 2)
    heap.free(probabilities)
    gradients = []
    for activations in reversed(saved):
        for activation in reversed(activations):
            earlier, flowing = flowing, heap.alloc(activation[0])
            heap.free(activation, earlier)
        gradients += [heap.alloc(size) for size in weights]
    heap.free(flowing, *gradients)


def attention_activations(tokens: int) -> list[int]:
    return [tokens * row for row in (4, HIDDEN, HIDDEN, KEYS, KEYS, 96, HIDDEN, HIDDEN)]


def variable_lengths(heap: Events, chance: Random) -> Steps:
    """Training on batches that are padded to their longest text."""
    load_model(heap, 3 * TRAINED_LAYERS * LAYER_WEIGHTS)  # with the optimizer's two moments
    while True:
        tokens = 6 * max(log_between(chance, 24, 2000) for _ in range(6))
        sizes = attention_activations(tokens) + 3 * [tokens * INNER]
        train_step(heap, tokens, TRAINED_LAYERS * [sizes], LAYER_WEIGHTS)
        yield


def experts(heap: Events, chance: Random) -> Steps:
    """Training on batches of one size, which each layer shares out unevenly among its experts."""
    tokens = 6144
    weights = ATTENTION_WEIGHTS + 3 * [EXPERTS * WIDTH * EXPERT_INNER]
    load_model(heap, 3 * TRAINED_LAYERS * weights)

    def routed() -> list[int]:
        shares = [log_between(chance, 10, 400) for _ in range(EXPERTS)]
        counts = [EXPERTS_PER_TOKEN * tokens * share // sum(shares) for share in shares]
        rows = 8, HIDDEN, 2 * EXPERT_INNER, EXPERT_INNER, HIDDEN
        return attention_activations(tokens) + [count * row for count in counts for row in rows]

    while True:
        train_step(heap, tokens, [routed() for _ in range(TRAINED_LAYERS)], weights)
        yield


def random_cache(heap: Events, chance: Random, drifts: bool = False) -> Steps:
    """Entries push out random others. If it drifts, the range of sizes moves now and then."""
    entries: list[Block] = []
    held = 0
    while True:
        low = log_between(chance, MIB // 2, 48 * MIB) if drifts else MIB // 2
        high = 8 * low if drifts else 160 * MIB
        for _ in range(6000):
            size = log_between(chance, low, high)
            held += size
            while held > 32 * GIB:
                victim = between(chance, 0, len(entries) - 1)
                entries[victim], entries[-1] = entries[-1], entries[victim]
                held -= entries[-1][0]
                heap.free(entries.pop())
            entries.append(heap.alloc(size))
        yield


def streams(heap: Events, chance: Random, count: int) -> Steps:
    """Each stream reads prompts of its own, and they take random turns of one layer."""

    def worker(stream: int) -> Steps:
        while True:
            tokens, cache = log_between(chance, 96, 7000), []
            for _ in range(LAYERS):
                cache.append(heap.alloc(2 * KEYS * tokens, stream))
                infer_layer(heap, tokens, stream)
                yield
            heap.free(*cache)

    load_model(heap, LAYERS * LAYER_WEIGHTS)
    workers = [worker(stream) for stream in range(1, count + 1)]
    while True:
        yield next(workers[between(chance, 0, count - 1)])


WORKLOADS: dict[str, Callable[[Events, Random], Steps]] = {
    "serving": serving,
    "generation": generation,
    "variable-lengths": variable_lengths,
    "experts": experts,
    "random-cache": random_cache,
    "drifting-cache": partial(random_cache, drifts=True),
    **{f"streams-{count}": partial(streams, count=count) for count in (4, 8, 16, 32)},
}


def generate(name: str, operations: int) -> Events:
    """Gives at least so many events, and the same ones every time."""
    heap = Events()
    steps = WORKLOADS[name](heap, Random(name))
    while len(heap.packed) < operations:
        next(steps)
    return heap
