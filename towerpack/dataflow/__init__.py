"""Streams of datapoints: sources, stages, worker processes and sockets. Importing it loads no TensorFlow."""

from towerpack.dataflow.base import (
    DataFlow,
    DataFlowReentrantGuard,
    DataFlowTerminated,
    DataFromIterable,
    IndexedDataFlow,
    ProxyDataFlow,
    RNGDataFlow,
)
from towerpack.dataflow.batching import BatchData, BatchDataByShape
from towerpack.dataflow.item_random import item_rng
from towerpack.dataflow.mapping import MapData, MapDataComponent, SelectComponent
from towerpack.dataflow.sources import DataFromGenerator, DataFromList, DataFromQueue, FakeData

__all__ = [
    "BatchData",
    "BatchDataByShape",
    "DataFlow",
    "DataFlowReentrantGuard",
    "DataFlowTerminated",
    "DataFromGenerator",
    "DataFromIterable",
    "DataFromList",
    "DataFromQueue",
    "FakeData",
    "IndexedDataFlow",
    "MapData",
    "MapDataComponent",
    "ProxyDataFlow",
    "RNGDataFlow",
    "SelectComponent",
    "item_rng",
]
