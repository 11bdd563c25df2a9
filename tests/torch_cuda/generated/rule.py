"""PyTorch's stream rule: which programs are right wherever blocks are placed, and what they read.

A freed block stays with its stream and pool, and any later block of theirs may lie over it. So a
new tensor inherits the uses of all those freed before it, except uses on streams that were given to
record_stream. A write must be ordered after every use, and a read after the last write.
"""

from collections import defaultdict
from dataclasses import dataclass, field


class Clock(dict):
    """How many operations of each stream lie before some point."""

    def join(self, other):
        for stream, count in other.items():
            self[stream] = max(self.get(stream, 0), count)

    def lacks(self, other):
        return Clock({s: count for s, count in other.items() if count > self.get(s, 0)})


class Wrong(Exception):
    """The step is not allowed. It has changed nothing."""


class Unordered(Wrong):
    def __init__(self, stream, lacking):
        super().__init__(f"stream {stream} must first wait for {lacking}")
        self.stream, self.lacking = stream, lacking


@dataclass
class Tensor:
    stream: int
    size: int
    uses: Clock
    cache: tuple | None  # where it goes when freed. None for a graph's output.
    byte: int | None = None
    written: Clock = field(default_factory=Clock)
    declared: set = field(default_factory=set)


@dataclass
class GraphPool:
    """A replay may write anywhere in it, so its outputs all share one record of uses."""

    uses: Clock = field(default_factory=Clock)
    outputs: list = field(default_factory=list)  # in the order of capture


@dataclass
class Graph:
    source: Tensor
    output: Tensor
    pool: GraphPool


class Rule:
    def __init__(self):
        self.host, self.clocks, self.events = Clock(), defaultdict(Clock), {}
        self.tensors, self.graphs, self.pool_lends = {}, {}, {}
        self.freed_uses = defaultdict(Clock)
        self.expected = []  # the byte that each read sees
        self.graph_pool_of_stream = {}
        self.needs_adapter = False  # it goes beyond what docs/adapters.md promises

    def now(self, stream):
        """What the stream's next operation follows."""
        self.clocks[stream].join(self.host)
        return self.clocks[stream]

    def is_held(self, tensor):
        held = (each for graph in self.graphs.values() for each in (graph.source, graph.output))
        return any(each is self.tensors[tensor] for each in held)

    def _queue(self, stream, *after):
        needed, now = Clock(), self.now(stream)
        for each in after:
            needed.join(each)
        if lacking := now.lacks(needed):
            raise Unordered(stream, lacking)
        now[stream] = now.get(stream, 0) + 1
        return Clock({stream: now[stream]})

    # Memory

    def alloc(self, tensor, stream, size, pool=None):
        # A pool that lends may serve any request of the same stream.
        cache = (stream, None if pool is None or self.pool_lends[pool] else pool)
        self.tensors[tensor] = Tensor(stream, size, Clock(self.freed_uses[cache]), cache)

    def write(self, tensor, stream, byte):
        target = self.tensors[tensor]
        if target.cache is None:
            raise Wrong("only a replay writes a graph's output")
        target.written, target.byte = self._queue(stream, target.uses), byte
        target.uses.join(target.written)

    def read(self, tensor, stream):
        source = self.tensors[tensor]
        if source.byte is None:
            raise Wrong("the tensor holds nothing")
        source.uses.join(self._queue(stream, source.written))
        self.expected.append(source.byte)

    def record_stream(self, tensor, stream):
        if stream != self.tensors[tensor].stream:
            self.tensors[tensor].declared.add(stream)

    def free(self, tensor):
        if self.is_held(tensor):
            raise Wrong("a graph still uses the tensor")
        freed = self.tensors.pop(tensor)
        if freed.cache is not None:
            undeclared = {s: count for s, count in freed.uses.items() if s not in freed.declared}
            self.freed_uses[freed.cache].join(undeclared)

    def empty_cache(self):
        """It waits for the device only if it frees something, so it orders nothing."""

    def new_pool(self, pool, lends):
        self.pool_lends[pool] = lends
        self.needs_adapter = True

    def drop_pool(self, pool):
        del self.pool_lends[pool]

    # Order

    def wait(self, stream, other):
        self.now(stream).join(self.now(other))

    def record(self, event, stream):
        self.events[event] = Clock(self.now(stream))

    def wait_event(self, stream, event):
        self.now(stream).join(self.events[event])

    def sync_event(self, event):
        self.host.join(self.events[event])

    def sync(self, stream):
        self.host.join(self.now(stream))

    def sync_all(self):
        for clock in self.clocks.values():
            self.host.join(clock)

    # The device's pace, on which no program may count

    def hold(self, stream):
        self._queue(stream)

    def progress(self, stream):
        pass

    # Graphs

    def capture(self, graph, source, output, stream, fork, scratch, shares, tidy, meanwhile=()):
        copied = self.tensors[source]
        if copied.cache is None:
            raise Wrong("a replay could overwrite its own source")
        pool = GraphPool() if shares is None else self.graphs[shares].pool
        made = self.tensors[output] = Tensor(stream, copied.size, pool.uses, None)
        pool.outputs.append(made)
        self.graphs[graph] = Graph(copied, made, pool)
        for each in {stream, fork} - {None}:
            self.needs_adapter |= self.graph_pool_of_stream.setdefault(each, pool) is not pool
        if tidy:
            self.sync_all()
        for step in meanwhile:
            step.apply(self)

    def replay(self, graph, stream):
        run = self.graphs[graph]
        if run.source.byte is None:
            raise Wrong("the graph's source holds nothing")
        done = self._queue(stream, run.source.written, run.pool.uses)
        run.source.uses.join(done)
        run.pool.uses.join(done)
        # Outputs that were captured later may lie over this graph's temporaries.
        for each in reversed(run.pool.outputs):
            if each is run.output:
                break
            each.byte = None
        run.output.written, run.output.byte = done, run.source.byte

    def drop_graph(self, graph):
        del self.graphs[graph]


def judge(program):
    """Raises Wrong, or gives the rule's state at the end of the program."""
    rule = Rule()
    for step in program.steps:
        try:
            step.apply(rule)
        except KeyError as name:
            raise Wrong(f"{step}: there is no {name}") from None
    # The hooks never give a graph's memory back.
    rule.needs_adapter |= program.limit is not None and bool(rule.graph_pool_of_stream)
    return rule
