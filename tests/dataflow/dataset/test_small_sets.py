import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
import scipy.io

from towerpack.dataflow import dataset

PIXELS = np.random.RandomState(0).randint(0, 256, (5, 32, 32, 3), np.uint8)
DIGITS = PIXELS[:, :28, :28, 0]
DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def idx_files(prefix):
    def idx(array):
        return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()

    return {f"{prefix}-images-idx3-ubyte": idx(DIGITS), f"{prefix}-labels-idx1-ubyte": idx(np.arange(5, dtype="u1"))}


@pytest.mark.parametrize("cls", [dataset.Mnist, dataset.FashionMnist])
def test_mnist_is_downloaded_once(cls, server, monkeypatch):
    server.files = {f"{name}.gz": gzip.compress(data) for name, data in idx_files("t10k").items()}
    monkeypatch.setattr(cls, "_URL", server.url)
    monkeypatch.setattr(cls, "_SHA256", {name[:-3]: sha256(data) for name, data in server.files.items()})
    assert sorted(label for _, label in cls("test")) == list(range(5))
    flow = pickle.loads(pickle.dumps(cls("test", shuffle=False)))
    np.testing.assert_array_equal([image for image, _ in flow], DIGITS / np.float32(255), strict=True)
    assert len(server.requests) == 2


@pytest.mark.parametrize("rename", [str, "{}.gz".format, lambda name: name.replace("-idx", ".idx")])
def test_unpacked_mnist_is_read_and_its_folder_left_alone(tmp_path, rename):
    for name, data in idx_files("train").items():
        (tmp_path / rename(name)).write_bytes(data)
    assert dataset.Mnist("train", dir=tmp_path).images.shape == (5, 28, 28, 1)
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: gzip.compress(data)[:-9], lambda data: b""])
def test_damaged_mnist_is_named(tmp_path, damage):
    for name, data in idx_files("train").items():
        (tmp_path / name).write_bytes(damage(data))
    with pytest.raises(ValueError, match="train-images.*delete it"):
        dataset.Mnist("train", dir=tmp_path)


@pytest.mark.skipif(not os.path.isdir(DEBIAN_FOLDER), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist():
    flow = dataset.FashionMnist("test", shuffle=False, dir=DEBIAN_FOLDER)
    image, label = flow[0]
    assert (len(flow), flow.get_label_names()[label], round(image.sum() * 255)) == (10000, "Ankle boot", 33456)


@pytest.mark.parametrize("cls", [dataset.Mnist, dataset.Cifar10, dataset.SVHNDigit])
def test_an_unknown_split(cls):
    with pytest.raises(ValueError, match="no split 'val'; choose from 'train', 'test'"):
        cls("val")


def cifar_files(cls):
    def batch(rows, key):
        return {"data": PIXELS[rows].transpose(0, 3, 1, 2).reshape(len(rows), -1), key: rows}

    if cls is dataset.Cifar100:
        files = {"train": batch([0, 1, 2, 3, 4], "fine_labels"), "test": batch([4, 3], "fine_labels")}
        return "cifar-100-python", {**files, "meta": {"fine_label_names": list("abcde")}}
    files = {f"data_batch_{row + 1}": batch([row], "labels") for row in range(5)}
    files |= {"test_batch": batch([4, 3], "labels"), "batches.meta": {"label_names": list("abcde")}}
    return "cifar-10-batches-py", files


def archive_of(folder, files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else pickle.dumps(content, 2)
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


@pytest.mark.parametrize("cls", [dataset.Cifar10, dataset.Cifar100])
def test_cifar_from_a_download_and_from_its_unpacked_folder(cls, server, tmp_path, monkeypatch):
    folder, files = cifar_files(cls)
    server.files["c.tar.gz"] = archive_of(folder, files)
    monkeypatch.setattr(cls, "_URL", server.url + "c.tar.gz")
    monkeypatch.setattr(cls, "_SHA256", sha256(server.files["c.tar.gz"]))
    (tmp_path / folder).mkdir()
    for name, content in files.items():
        (tmp_path / folder / name).write_bytes(pickle.dumps(content))
    for where in (None, tmp_path, tmp_path / folder):
        train, test = cls("train", dir=where), cls("test", dir=where)
        np.testing.assert_equal(list(test), [[PIXELS[4], 4], [PIXELS[3], 3]])
        assert (train.shuffle, len(train), train.get_label_names()) == (True, 5, list("abcde"))
    np.testing.assert_allclose(train.get_per_pixel_mean(), PIXELS[[0, 1, 2, 3, 4, 4, 3]].mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(test.get_per_channel_mean(["train"]), PIXELS.mean(axis=(0, 1, 2)), rtol=1e-5)
    assert len(server.requests) == 1


def test_cifar_as_python_2_pickled_it(tmp_path):
    planes = PIXELS[0].transpose(2, 0, 1).tobytes()
    (tmp_path / "test_batch").write_bytes(
        b"\x80\x02}q\x01(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff"
        b"K\x00tb\x89T\x00\x0c\x00\x00" + planes + b"tbU\x06labels]K\x07au."
    )
    np.testing.assert_equal(list(dataset.Cifar10("test", dir=tmp_path)), [[PIXELS[0], 7]])


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (archive_of("x", {"test_batch": print}), "only arrays"),
        (archive_of(*cifar_files(dataset.Cifar10))[:999], "delete"),
    ],
    ids=["code", "cut short"],
)
def test_bad_cifar_archives(tmp_path, archive, message):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(archive)
    with pytest.raises(ValueError, match=message):
        dataset.Cifar10("test", dir=tmp_path)


def test_svhn(server, tmp_path, monkeypatch):
    file = io.BytesIO()
    scipy.io.savemat(file, {"X": PIXELS.transpose(1, 2, 3, 0), "y": np.uint8([[10], [1], [2], [3], [9]])})
    server.files["extra_32x32.mat"] = file.getvalue()
    monkeypatch.setattr(dataset.SVHNDigit, "_URL", server.url)
    monkeypatch.setitem(dataset.SVHNDigit._SHA256, "extra", sha256(file.getvalue()))
    images, labels = zip(*dataset.SVHNDigit("extra", shuffle=False), strict=True)
    np.testing.assert_equal((np.array(images), labels), (PIXELS, (0, 1, 2, 3, 9)))
    np.testing.assert_allclose(dataset.SVHNDigit.get_per_pixel_mean(["extra"]), PIXELS.mean(axis=0))
    (tmp_path / "test_32x32.mat").write_bytes(file.getvalue()[:999])
    with pytest.raises(ValueError, match="test_32x32.mat is damaged"):
        dataset.SVHNDigit("test", tmp_path)
