"""Runners: whole copies of a flow, each in a process of its own."""

from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import count
from typing import Any

import msgpack

from towerpack.dataflow.arguments import known_length
from towerpack.dataflow.base import DataFlow, ProxyDataFlow
from towerpack.dataflow.positions import Position, Share, Stream
from towerpack.dataflow.randomness import seed_globals
from towerpack.dataflow.stage import stage_of
from towerpack.dataflow.stages.parallel_map import SHARED_MEMORY
from towerpack.dataflow.stages.repeating import carry_on, repeat
from towerpack.dataflow.stray_draws import DrawWatcher, HeldGenerators, warn_of_copies
from towerpack.dataflow.workers.channel import Parcel
from towerpack.dataflow.workers.errors import Failure
from towerpack.dataflow.workers.pacing import Pacing, read_chunk
from towerpack.dataflow.workers.pool import ProcessPool, Ticket
from towerpack.dataflow.workers.start_method import check_start_method
from towerpack.utils.argtools import aliases
from towerpack.utils.arguments import whole_number
from towerpack.utils.seeds import derive_seed, fix_rng_seed

_sessions = count()


def _pack(positions: list[Position]) -> bytes:
    """Positions hold only tuples and ints, some over 64 bits, so skip the slower encoding that datapoints need."""
    return msgpack.packb(positions, default=lambda big: msgpack.ExtType(0, str(big).encode()))


def _unpack(packed: bytes) -> tuple[Position, ...]:
    return msgpack.unpackb(packed, use_list=False, ext_hook=lambda _, digits: int(digits))


class _RunnerJob:
    """Reads a worker's copy of the flow.

    A request is [session, number of items, opening]. Only a session's first has an opening: (worker, seeds, position,
    share). A reply is [item, ..., [positions, whether or how the stream ended, `inexact_reason()`]].
    """

    def __init__(self, flow: DataFlow) -> None:
        self._flow = flow
        self._session: int | None = None
        self._items: Stream = iter(())

    def __call__(self, request: list[Any], results: Parcel) -> None:
        session, wanted, opening = request
        if opening is not None:
            self._open(*opening)
            self._session = session
        if session != self._session:
            raise RuntimeError("a runner is being read by two loops at once; give each loop a runner of its own")
        positions, ended = read_chunk(self._items, results, wanted, stage_of(self._flow).live_waits())
        results.add([_pack(positions), ended, self._flow.inexact_reason()])

    def _open(self, worker: int, seeds: list[int], position: Position, share: list[int]) -> None:
        stages, inherited = stage_of(self._flow).seeded().walk(), None
        # Only one worker watches, to warn once. Worker 0 cannot tell what was reseeded: it keeps the parent's seeds.
        if worker == 1 and self._session is None:
            inherited = HeldGenerators(one for stage in stages for one in stage.user_objects)
        for stage, seed in zip(stages, seeds, strict=True):
            if self._session is None:  # a worker must not use the workers and sockets that the parent started
                stage.state.resource, stage.state.phase = None, "new"
            stage.seed_alone(seed)
            stage.state.restored = position is not None
        # For reset_state() methods that make a generator of their own.
        fix_rng_seed(seeds[-1])
        seed_globals(seeds[-1], 0)
        self._items = repeat(self._flow, 0, None, position, Share(*share), as_one=False)
        if inherited:
            self._items = self._watched(self._items, inherited)

    def _watched(self, items: Stream, inherited: HeldGenerators) -> Stream:
        """`items`, with a warning if they draw from a generator that neither the seeds nor `reset_state` renewed."""
        self._flow.reset_state()
        report = partial(warn_of_copies, "A runner's dataflow")
        advance = DrawWatcher(partial(next, items), report, inherited.unchanged())
        while pair := advance(None):
            yield pair

    def close(self) -> None:
        if self._session is not None:
            self._flow.close()


class _Copy:
    """The consumer's view of one worker: its items in order, requested ahead."""

    def __init__(self, pool: ProcessPool, worker: int, buffer_size: int, opening: Any) -> None:
        self._pool, self._worker, self._opening = pool, worker, opening
        self._session = next(_sessions)
        self._pacing = Pacing(1, buffer_size)
        self._tickets: deque[Ticket] = deque()
        self.inexact: str | None = None
        self._request()

    def _request(self) -> None:
        while len(self._tickets) < self._pacing.window:
            parcel = self._pool.parcel(self._worker)
            for value in (self._session, self._pacing.chunk, self._opening):
                parcel.add(value)
            self._tickets.append(self._pool.submit(parcel))
            self._opening = None

    def abandon(self) -> None:
        for ticket in self._tickets:
            ticket.cancel()

    def items(self) -> Stream:
        ended: bool | Failure = False
        while not ended:
            reply = self._pool.result(self._tickets[0])
            self._tickets.popleft()
            packed, ended, inexact = reply.values.pop()
            self.inexact = self.inexact or inexact
            positions, values = _unpack(packed), reply.values
            self._pacing.record(len(positions), reply.seconds, reply.size)
            if not ended:
                self._request()
            values.reverse()
            for position in positions:
                self._pool.check()
                yield values.pop(), position
        if isinstance(ended, Failure):
            raise ended.error


class MultiProcessRunnerZMQ(ProxyDataFlow):
    """Run `num_proc` copies of `ds`, each endlessly and with its own seed, and take their datapoints in rotation.

    A pass has `len(ds)` datapoints, and is endless if that is unknown. With several workers it is a random sample
    that repeats some datapoints and misses others, so evaluate with a parallel map. `hwm` is the most datapoints
    that a worker prepares ahead; the other keywords are those of `MultiProcessMapDataZMQ`.
    """

    @aliases(nr_proc="num_proc")
    def __init__(
        self,
        ds: Iterable[Any],
        num_proc: int = 1,
        hwm: int = 50,
        *,
        start_method: str | None = None,
        shared_memory: int = SHARED_MEMORY,
    ) -> None:
        super().__init__(ds)
        self.num_proc = whole_number("num_proc", num_proc)
        self._flow_buffer_size = whole_number("the number of datapoints to prepare ahead", hwm)
        self._flow_pool_options = check_start_method(start_method), whole_number("shared_memory", shared_memory, 0)

    def _flow_connect(self) -> ProcessPool:
        self._flow_state.kept = None  # a kept stream would still read from the previous workers
        return ProcessPool(type(self).__name__, _RunnerJob(self.ds), self.num_proc, *self._flow_pool_options)

    def _flow_pass(self, index: int, last: Position, share: Share) -> Stream:
        stage = stage_of(self)
        stage.resource()
        return carry_on(stage, index, last, share, known_length(self.ds), lambda at: self._flow_rotation(at, share))

    def _flow_rotation(self, last: Position, share: Share) -> Stream:
        """The workers' items in turn. A position is (generation of seeds, items taken, each worker's position)."""
        state, pool, workers = self._flow_state, stage_of(self).resource(), self.num_proc
        generation, taken, saved = last or (0, 0, [None] * workers)
        # If the number of workers has changed, they start afresh. New seeds keep them from repeating items.
        if len(saved) != workers:
            generation, taken, saved = derive_seed(generation, taken), 0, [None] * workers
        positions, copies = list(saved), []
        try:
            for worker, position in enumerate(positions):
                seeds = [stage.state.draws.seed or 0 for stage in stage_of(self.ds).seeded().walk()]
                if worker or generation:
                    seeds = [derive_seed(seed, "worker", worker, generation) for seed in seeds]
                copies.append(_Copy(pool, worker, self._flow_buffer_size, [worker, seeds, position, list(share)]))
            streams = [copy.items() for copy in copies]
            while True:
                worker = taken % workers
                try:
                    item, positions[worker] = next(streams[worker])
                except StopIteration:
                    return
                except Exception as error:
                    at = positions[worker]
                    where = f"after its item {at[1]} of pass {at[0]}" if at else "before its first item"
                    error.add_note(f"{type(self).__name__} was reading worker {worker}, {where}.")
                    raise
                taken += 1
                state.inexact = state.inexact or copies[worker].inexact
                yield item, (generation, taken, tuple(positions))
        finally:
            for copy in copies:
                copy.abandon()

    def _flow_is_endless(self) -> bool:
        return known_length(self.ds) is None

    def _flow_label(self) -> str:
        return "runner"

    def _flow_copies(self) -> int:
        return self.num_proc


class MultiProcessRunner(MultiProcessRunnerZMQ):
    """`MultiProcessRunnerZMQ` with `num_prefetch`, the most datapoints prepared ahead by all workers together."""

    @aliases(nr_prefetch="num_prefetch", nr_proc="num_proc")
    def __init__(self, ds: Iterable[Any], num_prefetch: int, num_proc: int = 1, **options: Any) -> None:
        each = whole_number("num_prefetch", num_prefetch) // whole_number("num_proc", num_proc)
        super().__init__(ds, num_proc, max(each, 1), **options)


PrefetchDataZMQ = MultiProcessRunnerZMQ
PrefetchData = MultiProcessPrefetchData = MultiProcessRunner
