"""Dataflows with Tensorpack's defaults, and those that towerpack has no other use for. No TensorFlow."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from towerpack import dataflow
from towerpack.dataflow.imgaug import Transform
from towerpack.utils.argtools import aliases

__all__ = [
    "ImageTransform",
    "LMDBDataDecoder",
    "LMDBDataPoint",
    "MultiProcessMapAndBatchData",
    "MultiProcessMapAndBatchDataZMQ",
    "MultiProcessMapData",
    "MultiProcessMapDataZMQ",
    "MultiThreadMapData",
    "ProxyPlayer",
    "RepeatedDataPoint",
    "ThreadedMapData",
    "del_weakref",
]

_Function = Callable[[Any], Any]


class MultiThreadMapData(dataflow.MultiThreadMapData):
    """Endless unless `strict`."""

    @aliases(nr_thread="num_thread")
    def __init__(
        self,
        ds: Any,
        num_thread: int,
        map_func: _Function,
        buffer_size: int = 200,
        strict: bool = False,
        **options: Any,
    ):
        super().__init__(ds, num_thread, map_func, buffer_size, strict, **options)


class MultiProcessMapDataZMQ(dataflow.MultiProcessMapDataZMQ):
    """Endless unless `strict`."""

    @aliases(nr_proc="num_proc")
    def __init__(
        self, ds: Any, num_proc: int, map_func: _Function, buffer_size: int = 200, strict: bool = False, **options: Any
    ):
        super().__init__(ds, num_proc, map_func, buffer_size, strict, **options)


class MultiProcessMapAndBatchDataZMQ(dataflow.MultiProcessMapAndBatchDataZMQ):
    """Endless unless `strict`."""

    def __init__(self, *args: Any, strict: bool = False, **kwargs: Any):
        super().__init__(*args, strict=strict, **kwargs)


ThreadedMapData = MultiThreadMapData
MultiProcessMapData = MultiProcessMapDataZMQ
MultiProcessMapAndBatchData = MultiProcessMapAndBatchDataZMQ
ImageTransform = Transform


class RepeatedDataPoint(dataflow.ProxyDataFlow):
    """Each datapoint `num` times in a row."""

    @aliases(nr="num")
    def __init__(self, ds: Iterable[Any], num: int):
        super().__init__(ds)
        self.num = num

    def __len__(self) -> int:
        return len(self.ds) * self.num

    def __iter__(self) -> Iterator[Any]:
        for datapoint in self.ds:
            yield from [datapoint] * self.num


class LMDBDataDecoder(dataflow.MapData):
    """`decoder(key, value)` for each entry of an LMDBData."""

    def __init__(self, lmdb_data: dataflow.DataFlow, decoder: Callable[[bytes, bytes], Any]):
        super().__init__(lmdb_data, lambda entry: decoder(*entry))


class LMDBDataPoint(dataflow.MapData):
    """The datapoints in an LMDB file. It takes a flow of LMDBData's entries, or LMDBData's arguments."""

    def __init__(self, *args: Any, **kwargs: Any):
        is_flow = args and isinstance(args[0], dataflow.DataFlow)
        if is_flow and (args[1:] or kwargs):
            raise TypeError("LMDBDataPoint takes a dataflow alone; give the other arguments to its LMDBData")
        entries = args[0] if is_flow else dataflow.LMDBData(*args, **kwargs)
        super().__init__(entries, dataflow.LMDBSerializer._deserialize_lmdb)


def del_weakref(x: Callable[[], Any]) -> None:
    """Call `__del__` of what the weak reference `x` points to, or close it if it is a flow that has none."""
    target = x()
    if target is not None:
        (getattr(target, "__del__", None) or target.close)()


class ProxyPlayer:
    """Passes everything on to a game's `player`; a subclass overrides what it changes."""

    def __init__(self, player: Any):
        self.player = player

    def __getattr__(self, name: str) -> Any:
        if name == "player":  # not set yet, as during unpickling
            raise AttributeError(name)
        return getattr(self.player, name)

    # Spelled out, since super() does not look at __getattr__.
    def current_state(self) -> Any:
        return self.player.current_state()

    def action(self, act: Any) -> Any:
        return self.player.action(act)

    def restart_episode(self) -> None:
        self.player.restart_episode()

    def finish_episode(self) -> None:
        self.player.finish_episode()

    def reset_stat(self) -> None:
        self.player.reset_stat()

    def play_one_episode(self, func: _Function, stat: str | list[str] = "score") -> Any:
        """Act by `func(state)` until the episode is over; return and reset the player's statistic or statistics."""
        while not self.action(func(self.current_state()))[1]:
            pass
        values = self.stats[stat] if isinstance(stat, str) else [self.stats[name] for name in stat]
        self.reset_stat()
        return values
