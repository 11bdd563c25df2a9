"""Makes a program from a seed. It adds a wait only at the step that the rule would refuse."""

import itertools
import random
from collections import Counter

from .program import MIB, Program, Step
from .rule import Clock, Rule, Unordered

MOVES = 36
LIVE_BYTES = 40 * MIB
# The three sizes for which PyTorch makes segments differently.
SMALL, MEDIUM, LARGE = (1, MIB), (MIB + 1, 10 * MIB - 1), (10 * MIB, 18 * MIB)
MENUS = [[SMALL], [MEDIUM], [SMALL, MEDIUM], [SMALL, LARGE], [SMALL, MEDIUM, LARGE]]
# Medium blocks cost PyTorch 20 MiB on each stream, so a limit that they fit is seldom tight.
MENUS_WHEN_SHORT = [[LARGE], [SMALL, LARGE], [SMALL, LARGE], [SMALL, MEDIUM, LARGE, LARGE]]


def generate(seed):
    return _Generator(seed).program()


def _round_up(size, unit):
    return -(-size // unit) * unit


def _segments_for(sizes):
    """About what PyTorch holds for the blocks of one stream and pool, if it packs them well."""
    small = sum(size for size in sizes if size <= SMALL[1])
    medium = sum(size for size in sizes if MEDIUM[0] <= size <= MEDIUM[1])
    large = sum(_round_up(size, 2 * MIB) for size in sizes if size >= LARGE[0])
    return _round_up(small, 2 * MIB) + _round_up(medium, 20 * MIB) + large


class _Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rule, self.steps, self.names = Rule(), [], itertools.count()
        self.streams = range(self.random.randint(2, 6))
        self.is_short = self.chance(0.5)
        self.menu = self.random.choice(MENUS_WHEN_SHORT if self.is_short else MENUS)
        self.holds = []  # the clock at each hold
        self.hurried = Clock()  # what `progress` has run
        self.last_size = None
        self.pool_of, self.kept_by_pools, self.peak = {}, Counter(), 0

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        choices = list(choices)
        return self.random.choice(choices) if choices else None

    def program(self):
        # Each program leaves out some features, or a wait from one would hide the others' hazards.
        moves = {self.make: 5, self.use: 3, self.use_late: 5, self.free: 1, self.let_run: 1}
        optional = {self.order: 2, self.empty_cache: 1, self.pool_move: 2, self.graph_move: 4}
        moves |= {move: weight for move, weight in optional.items() if self.chance(0.4)}
        for move in self.random.choices(list(moves), list(moves.values()), k=MOVES):
            move()
        for tensor in self.readable():
            self.emit("read", tensor=tensor, stream=self.rule.tensors[tensor].stream)
        for stream in sorted(self.streams, key=self.is_slow):
            self.emit("sync", stream=stream)
        limit = _round_up(int(self.peak * self.random.uniform(0.95, 1.15)), 2 * MIB) + 2 * MIB
        return Program(
            len(self.streams),
            tuple(self.steps),
            limit if self.is_short else None,
            limit_is_capacity=self.is_short and self.chance(0.5),
            queries_advance=self.chance(0.3),
        )

    def emit(self, action, **arguments):
        step = Step(action, arguments)
        while True:
            try:
                step.apply(self.rule)
                return self.steps.append(step)
            except Unordered as refusal:
                self.wait_for(refusal.stream, *self.pick(refusal.lacking.items()))

    def wait_for(self, stream, other, count):
        """Orders a stream after an operation of another, in any of the ways that programs do."""
        event = self.pick(e for e, at in self.rule.events.items() if at.get(other, 0) >= count)
        on_host = self.chance(0.08)
        if event is not None and on_host:
            self.emit("sync_event", event=event)
        elif event is not None:
            self.emit("wait_event", stream=stream, event=event)
        elif on_host:
            self.emit("sync", stream=other)
        else:
            between = self.pick(set(self.streams) - {stream, other}) if self.chance(0.1) else None
            if between is not None:
                self.emit("wait", stream=between, other=other)
            self.emit("wait", stream=stream, other=other if between is None else between)

    # The device's pace

    def is_slow(self, stream):
        """Whether its next operation is behind a hold that nothing has forced to end."""
        self.hurried.join(self.rule.host)
        now = self.rule.now(stream)
        return any(self.hurried.lacks(hold) and not now.lacks(hold) for hold in self.holds)

    def hold(self, stream):
        self.emit("hold", stream=stream)
        self.holds.append(Clock({stream: self.rule.now(stream)[stream]}))

    def progress(self, stream):
        self.emit("progress", stream=stream)
        self.hurried.join(self.rule.now(stream))

    def keep_pace(self, stream):
        if not self.is_slow(stream) and self.chance(0.8):
            self.progress(stream)

    def let_run(self):
        self.progress(self.pick(self.streams))

    # Tensors

    def readable(self):
        return [name for name, each in self.rule.tensors.items() if each.byte is not None]

    def freeable(self):
        return [name for name in self.rule.tensors if not self.rule.is_held(name)]

    def size(self):
        if self.last_size is not None and self.chance(0.5):
            return self.last_size
        size = self.random.randint(*self.random.choice(self.menu))
        return _round_up(size, MIB) if self.chance(0.3) else size

    def count_memory(self):
        groups = {}
        for name, each in self.rule.tensors.items():
            groups.setdefault((each.stream, self.pool_of[name]), []).append(each.size)
        held = Counter({group: _segments_for(sizes) for group, sizes in groups.items()})
        self.kept_by_pools |= Counter({key: n for key, n in held.items() if key[1] is not None})
        self.peak = max(self.peak, (held | self.kept_by_pools).total())

    def make(self):
        size, tensors = self.size(), self.rule.tensors
        while self.freeable() and size + sum(t.size for t in tensors.values()) > LIVE_BYTES:
            self.free()
        # A stream that has to wait for the late user anyway could take its memory unharmed.
        quick = [stream for stream in self.streams if not self.is_slow(stream)]
        stream = self.pick(quick if quick and self.chance(0.8) else self.streams)
        pool = self.pick(self.rule.pool_lends) if self.chance(0.4) else None
        tensor = next(self.names)
        self.emit("alloc", tensor=tensor, stream=stream, size=size, pool=pool)
        self.pool_of[tensor] = pool
        self.count_memory()
        if self.chance(0.9):
            self.write(tensor, stream)
            self.keep_pace(stream)

    def write(self, tensor, stream):
        self.emit("write", tensor=tensor, stream=stream, byte=1 + next(self.names) % 255)

    def touch(self, tensor, stream):
        used = self.rule.tensors[tensor]
        if used.cache is not None and (used.byte is None or self.chance(0.2)):
            self.write(tensor, stream)
        elif used.byte is not None:
            self.emit("read", tensor=tensor, stream=stream)

    def use(self):
        if (tensor := self.pick(self.rule.tensors)) is not None:
            stream = self.pick(self.streams)
            self.touch(tensor, stream)
            self.keep_pace(stream)

    def use_late(self):
        """Frees a tensor under another stream's use, and asks for memory before anyone waits."""
        if not self.freeable():
            self.make()
        tensor = self.pick(self.freeable())
        owner = self.rule.tensors[tensor].stream
        user = self.pick(set(self.streams) - {owner})
        self.hold(user)
        self.touch(tensor, user)
        if self.chance(0.3):
            self.emit("record", event=next(self.names), stream=user)
        if self.chance(0.2):
            self.emit("record_stream", tensor=tensor, stream=user)
        self.free(tensor)
        self.keep_pace(owner)
        if self.chance(0.7):
            self.make()

    def free(self, tensor=None):
        tensor = self.pick(self.freeable()) if tensor is None else tensor
        if tensor is not None:
            self.last_size = self.rule.tensors[tensor].size
            self.emit("free", tensor=tensor)

    # Optional features

    def order(self):
        stream, other = self.random.sample(self.streams, 2)
        if self.chance(0.15):
            self.emit("sync_all")
        elif self.chance(0.3):
            self.emit("sync", stream=stream)
        elif self.chance(0.5):
            self.emit("wait", stream=stream, other=other)
        else:  # an old event is recorded again
            event = self.pick([*self.rule.events, next(self.names)])
            self.emit("record", event=event, stream=stream)

    def empty_cache(self):
        self.emit("empty_cache")

    def pool_move(self):
        if len(self.rule.pool_lends) < 2 and (not self.rule.pool_lends or self.chance(0.5)):
            self.emit("new_pool", pool=next(self.names), lends=self.chance(0.4))
        else:
            self.emit("drop_pool", pool=self.pick(self.rule.pool_lends))

    def graph_move(self):
        graph = self.pick(self.rule.graphs)
        if graph is None or (len(self.rule.graphs) < 2 and self.chance(0.25)):
            return self.capture(graph if self.chance(0.6) else None)
        stream, run = self.pick(self.streams), self.rule.graphs[graph]
        source, output = (self.name_of(each) for each in (run.source, run.output))
        if self.chance(0.5):
            self.write(source, self.pick(self.streams))
        if self.chance(0.6):
            self.hold(stream)
        self.emit("replay", graph=graph, stream=stream)
        self.emit("read", tensor=output, stream=self.pick([stream, self.pick(self.streams)]))
        if self.chance(0.35):  # it dies with its replay still queued
            self.emit("drop_graph", graph=graph)
            for tensor in sorted({source, output} & set(self.freeable())):
                self.free(tensor)
            self.make()

    def name_of(self, tensor):
        return next(name for name, each in self.rule.tensors.items() if each is tensor)

    def capture(self, shares):
        source = self.pick(t for t in self.readable() if self.rule.tensors[t].cache is not None)
        if source is None:
            return self.make()
        stream = self.pick(self.streams[1:])
        fork = self.pick(set(self.streams[1:]) - {stream}) if self.chance(0.4) else None
        graph, output, scratch = next(self.names), next(self.names), self.size()
        # Nothing goes back in a capture, so whether it fits beside a full cache is luck.
        tidy = self.is_short or self.chance(0.2)
        parts = {"stream": stream, "fork": fork, "scratch": scratch, "shares": shares, "tidy": tidy}
        parts["meanwhile"] = tuple(self.during_capture(source, {stream, fork}))
        self.emit("capture", graph=graph, source=source, output=output, **parts)
        size = self.rule.tensors[source].size
        self.pool_of[output] = graph
        self.kept_by_pools[stream, graph] = _segments_for([size, size, scratch])
        self.kept_by_pools[fork, graph] = 0 if fork is None else _segments_for([size])
        self.count_memory()

    def during_capture(self, source, capturing):
        """What a garbage collector or a data loader may do at such a time."""
        tensor = self.pick(sorted(set(self.freeable()) - {source}))
        if tensor is not None and self.chance(0.5):
            yield Step("free", {"tensor": tensor})
        if self.chance(0.3):
            tensor, stream = next(self.names), self.pick(set(self.streams) - capturing)
            self.pool_of[tensor] = None
            yield Step("alloc", {"tensor": tensor, "stream": stream, "size": self.size()})
