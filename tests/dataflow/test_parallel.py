import dataclasses
import gc
import multiprocessing
import os
import queue
import random
from collections import namedtuple

import numpy as np
import pytest
import threadpoolctl

import towerpack.dataflow as df
from tests.dataflow.pipelines import (
    Reader,
    forking,  # noqa: F401
    is_running,
    numbers,
    pid_of_worker,
    saved,
    seeded,
    take,
    wait_until,
    with_draw,
    without_thirds,
)

Point = namedtuple("Point", "x y")
MAPS = [df.MultiThreadMapData, df.MultiProcessMapDataZMQ]


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_same_stream_for_any_number_of_workers(start_method):
    offset, streams = 1000, []
    for workers in (0, 1, 3):
        flow = df.MultiProcessMapDataZMQ(
            numbers(300, True),
            workers,
            lambda dp: [dp[0] + offset, df.item_rng().rand(), np.random.rand(), random.random()] if dp[0] % 5 else None,
            start_method=start_method,
        )
        with seeded(flow):
            streams.append(take(flow) + take(flow))
    assert len(streams[0]) == 480 and streams[1] == streams[2]
    assert [dp[:2] for dp in streams[0]] == [dp[:2] for dp in streams[1]]
    assert len({draw for datapoint in streams[2] for draw in datapoint[1:]}) == 3 * 480


def test_threads_give_the_serial_stream_and_leave_the_globals_alone():
    before = np.random.get_state()[1].tolist(), random.getstate()
    with seeded(df.MultiThreadMapData(numbers(500, True), nr_thread=3, map_func=without_thirds)) as flow:
        assert take(flow) == take(seeded(df.MapData(numbers(500, True), without_thirds)))
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before


@pytest.mark.parametrize("size", [0, 1, 3])
@pytest.mark.parametrize("stage", MAPS)
def test_fewer_items_than_workers(stage, size):
    with stage(numbers(size), 8, lambda dp: dp) as flow:
        assert take(flow) == take(flow) == take(numbers(size))
    with stage(numbers(size), 8, lambda dp: dp, strict=False) as flow:
        assert take(flow, 7) == (take(numbers(size)) * 7)[:7] and len(flow) == size


@pytest.mark.parametrize("size", [0, 1, 3])
def test_runner_with_fewer_items_than_workers(size):
    with df.PrefetchDataZMQ(numbers(size), nr_proc=8) as flow:
        assert len(take(flow)) == len(take(flow)) == size


def test_runner_copies_draw_differently_and_repeatably():
    class Draws(df.RNGDataFlow):
        def reset_state(self):
            self.own = np.random.RandomState(np.random.randint(2**31))

        def __iter__(self):
            while True:
                yield [self.rng.rand(), self.own.rand(), np.random.rand(), random.random()]

    streams = []
    for start_method in ("fork", "spawn"):
        source = Draws()
        with seeded(df.PrefetchData(source, nr_prefetch=8, nr_proc=2, start_method=start_method)) as flow:
            streams.append(take(flow, 30))
        assert not hasattr(source, "own")
    assert streams[0] == streams[1] and len(set(np.ravel(streams[0]))) == 120


def test_a_runner_with_one_worker_is_the_flow_itself():
    plain = seeded(df.MapData(numbers(9, True), with_draw))
    with seeded(df.MultiProcessRunnerZMQ(df.MapData(numbers(9, True), with_draw))) as flow:
        assert [take(flow), take(flow)] == [take(plain), take(plain)]


def test_shards_of_a_runner_do_not_overlap():
    passes = []
    for index in range(2):
        with seeded(df.MultiProcessRunnerZMQ(numbers(9, True)).shard(index, 2)) as shard:
            passes.append([take(shard), take(shard)])
    assert all(sorted(left + right) == take(numbers(9)) for left, right in zip(*passes, strict=True))


@pytest.mark.parametrize("stage", MAPS)
def test_breaking_out_and_overlapping_loops(stage):
    with stage(numbers(400), 2, lambda dp: dp) as flow:
        assert take(flow, 3) == [[0], [1], [2]]
        unfinished = iter(flow)
        next(unfinished)
        assert take(flow) == take(numbers(400))
        assert take(unfinished) == take(numbers(399, start=1))


def test_pools_nest():
    def make(parallel):
        inner = df.MultiProcessMapDataZMQ(numbers(20, True), 2 * parallel, with_draw)
        outer = df.MultiProcessMapDataZMQ(df.MultiThreadMapData(inner, 2 * parallel, with_draw), parallel, with_draw)
        return seeded(df.MultiProcessRunnerZMQ(outer) if parallel else outer)

    with make(1) as flow:
        assert take(flow) == take(make(0))


def test_reset_starts_workers_but_reads_nothing():
    reads = []
    flow = df.MultiProcessMapDataZMQ(
        df.MapData(numbers(9), lambda dp: reads.append(dp) or dp), 1, lambda dp: len(reads)
    )
    with flow:
        flow.reset_state()
        flow.reset_state()
        assert not reads
        reads.append("after the fork")
        assert set(flow) == {0}


def test_close_is_idempotent_and_the_flow_can_run_again():
    flow = seeded(df.MultiProcessMapDataZMQ(numbers(9, True), 2, lambda dp: [os.getpid(), *with_draw(dp)]))
    descriptors = len(os.listdir("/proc/self/fd"))
    first = take(flow)
    flow.close()
    flow.close()
    assert not any(is_running(dp[0]) for dp in first)
    with seeded(flow):
        assert [dp[1:] for dp in take(flow)] == [dp[1:] for dp in first]
    assert len(os.listdir("/proc/self/fd")) <= descriptors


class RepeatsByHand(df.ProxyDataFlow):
    def __iter__(self):
        while True:
            yield from self.ds


@pytest.mark.parametrize("wrap", [RepeatsByHand, lambda flow: df.RepeatedData(flow, -1)])
def test_a_reader_that_outlives_close_starts_no_workers(wrap):
    with wrap(df.MultiProcessMapDataZMQ(numbers(1), 1, pid_of_worker)) as flow:
        items = iter(flow)
        first = next(items)
    with pytest.raises(df.DataFlowTerminated):
        next(items)
    with flow:
        assert next(iter(flow)) != first


def test_a_runners_flow_is_opened_and_closed_only_in_its_worker(tmp_path):
    class Logs(df.DataFlow):
        def reset_state(self):
            self.file = (tmp_path / "log").open("w")

        def __iter__(self):
            yield [1]

        def close(self):
            self.file.close()

    with df.MultiProcessRunnerZMQ(Logs()) as flow:
        assert take(flow, 2) == [[1], [1]]
    assert not hasattr(flow.ds, "file")


def test_a_runner_reads_a_multiprocessing_queue_without_holding_back():
    inbox = multiprocessing.get_context("fork").Queue()
    for number in range(10):
        inbox.put([number])
    with df.MultiProcessRunnerZMQ(df.DataFromQueue(inbox)) as flow:
        assert take(flow, 10) == take(numbers(10))


def test_a_forgotten_flow_takes_its_workers_with_it():
    gc.disable()  # it must not take a collection, which may be long in coming
    try:
        (pid,) = df.ProxyDataFlow(df.MultiProcessMapDataZMQ(numbers(1), 1, pid_of_worker))
        assert not is_running(pid)
    finally:
        gc.enable()


@pytest.mark.parametrize("shared_memory", [0, 1000, 300_000, 2**30])
def test_a_consumer_may_keep_every_array(shared_memory):
    source = df.MapData(numbers(60), lambda dp: [np.full(20_000, dp[0], np.int32)])
    mapped = df.MultiProcessMapDataZMQ(source, 2, lambda dp: [dp[0] + 1], 4, shared_memory=shared_memory)
    with df.LocallyShuffleData(df.MapData(mapped, lambda dp: dp[0][10:]), 40) as flow:
        kept = list(flow) + list(flow)
    assert sorted(array[0] for array in kept) == sorted([*range(1, 61)] * 2)
    assert all((array == array[0]).all() and array.flags.writeable for array in kept)


def test_slots_are_reused(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda's Python
    with df.MultiProcessMapDataZMQ(numbers(300), 1, lambda dp: np.zeros(2**16, np.uint8), 4) as flow:
        assert len({array.ctypes.data for array in flow}) < 20


def test_without_shared_memory_arrays_are_copied(monkeypatch):
    def refuse(descriptor, size):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "ftruncate", refuse)
    with df.MultiProcessMapDataZMQ(numbers(3), 1, lambda dp: np.full(10**5, dp[0])) as flow:
        assert [array[-1] for array in flow] == [0, 1, 2]


def test_a_source_may_reuse_its_buffer():
    def fill():
        buffer = np.zeros(3)
        for number in range(200):
            buffer[:] = number
            yield [buffer]

    with df.MultiProcessMapDataZMQ(df.DataFromGenerator(fill), 2, lambda dp: dp[0][0]) as flow:
        assert take(flow) == list(range(200))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_values_keep_their_types(start_method):
    @dataclasses.dataclass
    class Local:
        value: int

    large = np.arange(40_000, dtype=">f4").reshape(200, 200)
    arrays = [large.T, large[::50, ::-7], np.zeros((0, 3)), np.array(5), np.array(["é"]), np.zeros(2, "i1,f4")]
    others = [(1, (2,), []), {(1, 2): None}, {3}, 2**80, np.float32(1), np.str_("a"), "\udcff", b"\0", range(3)]
    datapoint = [arrays, others, Local(4)]
    with df.MultiProcessMapDataZMQ([datapoint], 1, lambda dp: dp, start_method=start_method) as flow:
        ((got_arrays, got_others, local),) = flow
    assert got_others == others and list(map(type, got_others)) == list(map(type, others)) and local.value == 4
    for got, sent in zip(got_arrays, arrays, strict=True):
        assert (got.dtype, got.shape) == (sent.dtype, sent.shape) and (got == sent).all() and got.flags.writeable


def test_named_tuples_survive():
    with df.MultiProcessMapDataZMQ(numbers(1), 1, lambda dp: Point(1, 2)) as flow:
        assert type(next(iter(flow))) is Point


def test_workers_cap_their_threads():
    cv2 = pytest.importorskip("cv2")
    image = np.zeros((1500, 1500, 3), np.uint8)
    cv2.GaussianBlur(image, (5, 5), 1)  # starts OpenCV's threads, which the fork then leaves behind

    def threads(datapoint):
        cv2.GaussianBlur(image, (5, 5), 1)
        return {cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())}

    with df.MultiProcessMapDataZMQ(numbers(1), 1, threads) as flow:
        assert list(flow) == [{1}]


@pytest.mark.parametrize("stage", MAPS)
def test_a_quiet_live_source_holds_nothing_back(stage):
    inbox = queue.Queue()
    with stage(df.DataFromQueue(inbox), 2, lambda dp: dp) as flow:
        reader = Reader(flow)
        for number in range(3):
            inbox.put([number])
            wait_until(lambda: len(reader.items) == number + 1)  # noqa: B023
    reader.join()
    assert isinstance(reader.error, df.DataFlowTerminated)


def test_map_and_batch_equals_map_then_batch():
    with seeded(df.MultiProcessMapAndBatchDataZMQ(numbers(50, True), 2, without_thirds, 4)) as flow:
        serial = seeded(df.BatchData(df.MapData(numbers(50, True), without_thirds), 4))
        assert take(flow) == take(serial) and saved(flow) == saved(serial)
