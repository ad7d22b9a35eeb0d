"""What holds for every record format."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from towerpack import dataflow
from towerpack.dataflow import serialize

SAMPLES = Path(__file__).parents[2] / "data" / "records"
FORMATS = {
    ".lmdb": (serialize.LMDBSerializer, ()),
    ".npz": (serialize.NumpySerializer, ()),
    ".h5": (serialize.HDF5Serializer, (["image", "label"],)),
    ".tfrecord": (serialize.TFRecordSerializer, ()),
}


def items(count):
    return [[np.arange(6, dtype=np.uint8).reshape(2, 3) + number, number] for number in range(count)]


def save(datapoints, path):
    serializer, arguments = FORMATS[path.suffix]
    serializer.save(datapoints, path, *arguments)


def load(path, shuffle=False):
    serializer, arguments = FORMATS[path.suffix]
    return serializer.load(path, *arguments, shuffle=shuffle)


def labels(flow):
    return [int(datapoint[1]) for datapoint in flow]


@pytest.fixture(params=FORMATS)
def path(request, tmp_path):
    return tmp_path / "données" / f"set{request.param}"


def test_every_serializer_has_a_case():
    public = {getattr(serialize, name) for name in serialize.__all__ if name.endswith("Serializer")}
    assert public == {serializer for serializer, _ in FORMATS.values()}


@pytest.mark.parametrize("count", [0, 1, 20])
def test_round_trip(path, count):
    save(dataflow.DataFromIterable(items(count)), path)
    flow = load(path)
    assert len(flow) == count and os.listdir(path.parent) == [path.name]
    for image, _ in flow:
        image += 1  # must not reach the next pass
    np.testing.assert_equal(list(flow), items(count))


def test_dicts_text_and_bytes(path):
    datapoints = [
        {"image": b"\xff\x00", "label": "猫"},
        {"image": b"\x00\x00", "label": ""},
        {"image": b"", "label": "a"},
    ]
    save(iter(datapoints), path)
    assert list(load(path)) == datapoints


def test_a_source_may_reuse_its_buffer(path):
    buffer = np.zeros(2, int)
    save(([np.add(buffer, 1, out=buffer), 0] for _ in range(3)), path)
    assert [image[0] for image, _ in load(path)] == [1, 2, 3]


def test_shuffles_shards_and_restores(path):
    save(items(20), path)
    flow = load(path, shuffle=True)
    flow.set_seed(1)
    iterator = iter(flow)
    head = labels(next(iterator) for _ in range(7))
    restored = load(path, shuffle=True)
    restored.load_state_dict(json.loads(json.dumps(flow.state_dict())))
    tail = labels(iterator)
    assert labels(restored) == tail and sorted(head + tail) == list(range(20)) != head + tail
    assert sorted(labels(load(path).shard(0, 2)) + labels(load(path).shard(1, 2))) == list(range(20))


def test_an_open_reader_survives_pickling_and_workers(path, monkeypatch):
    monkeypatch.setattr(serialize.hdf5_file, "_MAX_BYTES_IN_MEMORY", 0)
    save(items(9), path)
    flow = load(path)
    assert flow[-1][1] == 8
    assert labels(pickle.loads(pickle.dumps(flow))) == list(range(9))
    with dataflow.MultiProcessMapData(dataflow.DataFromIterable(range(9)), 2, flow.__getitem__) as mapped:
        assert labels(mapped) == list(range(9))


def test_a_failed_save_leaves_what_was_there(path):
    def failing():
        yield from items(3)
        raise OSError("the source failed")

    with pytest.raises(OSError, match="the source failed"):
        save(failing(), path)
    assert os.listdir(path.parent) == []
    save(items(2), path)
    with pytest.raises(OSError, match="exists" if path.suffix == ".lmdb" else "the source failed"):
        save(failing(), path)
    assert labels(load(path)) == [0, 1]


def test_an_unsavable_datapoint_is_named(path):
    with pytest.raises(TypeError, match="datapoint 2"):
        save([*items(2), [object(), 2]], path)


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2 + 1], lambda data: b"plain text " * 2000])
def test_a_damaged_file_is_named(path, damage):
    save(items(200), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=path.name):
        load(path)


def test_a_missing_file_is_named(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        load(path)


@pytest.mark.parametrize("suffix", [".lmdb", ".h5", ".tfrecord"])
def test_a_reader_never_mixes_two_files(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(serialize.hdf5_file, "_MAX_BYTES_IN_MEMORY", 0)
    path = tmp_path / f"set{suffix}"
    save(items(3), path)
    stale = load(path)
    path.unlink()
    save(items(200), path)
    assert len(load(path)) == 200
    with pytest.raises(RuntimeError, match="has changed"):
        stale[0]


@pytest.mark.parametrize(
    "name", [*(f"v1{s}" for s in FORMATS), "tensorpack.npz", "tensorpack.h5", "tensorpack.tfrecord"]
)
def test_stored_samples(name):
    flow = load(SAMPLES / name)
    np.testing.assert_equal(list(flow), items(3))
    assert flow[0][0].dtype == np.uint8


@pytest.mark.parametrize("encoding", ["pickle", "msgpack"])
def test_tensorpacks_lmdb_files(encoding):
    images, classes, names = zip(*load(SAMPLES / f"tensorpack-{encoding}.lmdb"), strict=True)
    assert classes == (9, 2, 1, 1, 6, 1, 4, 6, 5, 7) and names == tuple(f"item-{n}" for n in range(10))
    assert (images[0].shape, images[0].dtype, images[0].sum()) == ((28, 28), np.uint8, 33456)


def test_an_endless_flow_is_refused_before_it_fills_the_disk(path):
    endless = dataflow.MapData(dataflow.RepeatedData(items(1), -1), lambda datapoint: pytest.fail("it is being saved"))
    with pytest.raises(ValueError, match="never ends"):
        save(endless, path)
    assert not list(path.parent.iterdir())
