"""Streams of datapoints: sources, stages, worker processes and sockets. Importing it loads no TensorFlow."""

from towerpack.dataflow import dataset, imgaug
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
from towerpack.dataflow.combining import ConcatData, JoinData, RandomChooseData, RandomMixData
from towerpack.dataflow.image import (
    AugmentImageComponent,
    AugmentImageComponents,
    AugmentImageCoordinates,
    ImageFromFile,
)
from towerpack.dataflow.inspection import PrintData, TestDataSpeed
from towerpack.dataflow.item_random import item_rng
from towerpack.dataflow.mapping import MapData, MapDataComponent, SelectComponent
from towerpack.dataflow.parallel_map import (
    MultiProcessMapAndBatchData,
    MultiProcessMapAndBatchDataZMQ,
    MultiProcessMapData,
    MultiProcessMapDataZMQ,
    MultiThreadMapData,
)
from towerpack.dataflow.remote import RemoteDataZMQ, send_dataflow_zmq
from towerpack.dataflow.repeating import CacheData, FixedSizeData, RepeatedData
from towerpack.dataflow.runner import (
    MultiProcessPrefetchData,
    MultiProcessRunner,
    MultiProcessRunnerZMQ,
    PrefetchData,
    PrefetchDataZMQ,
)
from towerpack.dataflow.serialize import HDF5Serializer, LMDBData, LMDBSerializer, NumpySerializer, TFRecordSerializer
from towerpack.dataflow.shuffling import LocallyShuffleData
from towerpack.dataflow.sources import DataFromGenerator, DataFromList, DataFromQueue, FakeData
from towerpack.dataflow.workers.pool import WorkerDied

__all__ = [
    "AugmentImageComponent",
    "AugmentImageComponents",
    "AugmentImageCoordinates",
    "BatchData",
    "BatchDataByShape",
    "CacheData",
    "ConcatData",
    "DataFlow",
    "DataFlowReentrantGuard",
    "DataFlowTerminated",
    "DataFromGenerator",
    "DataFromIterable",
    "DataFromList",
    "DataFromQueue",
    "FakeData",
    "FixedSizeData",
    "HDF5Serializer",
    "ImageFromFile",
    "IndexedDataFlow",
    "JoinData",
    "LMDBData",
    "LMDBSerializer",
    "LocallyShuffleData",
    "MapData",
    "MapDataComponent",
    "MultiProcessMapAndBatchData",
    "MultiProcessMapAndBatchDataZMQ",
    "MultiProcessMapData",
    "MultiProcessMapDataZMQ",
    "MultiProcessPrefetchData",
    "MultiProcessRunner",
    "MultiProcessRunnerZMQ",
    "MultiThreadMapData",
    "NumpySerializer",
    "PrefetchData",
    "PrefetchDataZMQ",
    "PrintData",
    "ProxyDataFlow",
    "RNGDataFlow",
    "RandomChooseData",
    "RandomMixData",
    "RemoteDataZMQ",
    "RepeatedData",
    "SelectComponent",
    "TFRecordSerializer",
    "TestDataSpeed",
    "WorkerDied",
    "dataset",
    "imgaug",
    "item_rng",
    "send_dataflow_zmq",
]
