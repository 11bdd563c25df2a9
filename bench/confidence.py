"""Timed runs in rounds, and what they show about a ratio of two times."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil, comb, log2

RISK = 0.01
FEWEST_ROUNDS = ceil(log2(2 / RISK))  # that give an interval
# A close result gets further rounds: up to this many times the first, or for this long.
MOST_ROUNDS_FACTOR, FURTHER_SECONDS = 9, 15

Samples = dict[str, list[float]]  # by contender, in the order of the rounds


@dataclass(frozen=True)
class Ratio:
    median: float
    interval: tuple[float, float] | None  # None if the runs are too few for one

    def is_close_to(self, bound: float) -> bool:
        return self.interval is not None and self.interval[0] < bound < self.interval[1]


def ratio(above: Sequence[float], below: Sequence[float]) -> Ratio:
    """Over the rounds that both ran in.

    The interval is the sign test's. It assumes no distribution, so a disturbed run does no harm.
    """
    ratios = sorted(one / other for one, other in zip(above, below, strict=False))
    count, interval, outcomes = len(ratios), None, 0
    for outside in range(count // 2):
        outcomes += 2 * comb(count, outside)
        if outcomes / 2**count > RISK:
            break
        interval = ratios[outside], ratios[-1 - outside]
    return Ratio(statistics.median(ratios), interval)


def least(ratios: Sequence[Ratio]) -> Ratio:
    median = min(one.median for one in ratios)
    intervals = [one.interval for one in ratios if one.interval]
    if len(intervals) < len(ratios):
        return Ratio(median, None)
    lows, highs = zip(*intervals, strict=True)
    return Ratio(median, (min(lows), min(highs)))


def run_rounds(
    names: Iterable[str],
    sample: Callable[[str], float],
    rounds: int,
    undecided: Callable[[Samples], list[str]],
) -> Samples:
    """The contenders take turns, so that a slow spell of the machine falls on all of them.

    The further rounds do not stop when the result looks good, which would favour luck.
    """
    samples: Samples = {name: [] for name in names}

    def run_round(contenders: list[str], number: int) -> None:
        for name in contenders[:: -1 if number % 2 else 1]:
            samples[name].append(sample(name))

    for number in range(rounds):
        run_round(list(samples), number)
    close, deadline = undecided(samples), time.monotonic() + FURTHER_SECONDS
    for number in range(rounds, MOST_ROUNDS_FACTOR * rounds):
        if time.monotonic() < deadline:
            run_round(close, number)
    return samples
