"""Saving a dataflow to a record file, and reading it back as a seekable dataflow."""

from towerpack.dataflow.serialize.hdf5_file import HDF5Serializer
from towerpack.dataflow.serialize.lmdb_file import LMDBData, LMDBSerializer
from towerpack.dataflow.serialize.numpy_file import NumpySerializer
from towerpack.dataflow.serialize.tfrecord_file import TFRecordSerializer

__all__ = ["HDF5Serializer", "LMDBData", "LMDBSerializer", "NumpySerializer", "TFRecordSerializer"]
