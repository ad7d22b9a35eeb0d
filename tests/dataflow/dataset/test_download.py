import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from towerpack.dataflow.dataset import _download
from towerpack.dataflow.dataset._download import dataset_folder, download

DATA = bytes(range(256)) * 2000
SHA256 = hashlib.sha256(DATA).hexdigest()


def test_a_broken_connection_is_retried_and_a_whole_file_kept(server, tmp_path):
    server.files["a.gz"], server.broken_replies = DATA, 2
    for _ in range(2):
        assert download(server.url + "a.gz", tmp_path / "new", SHA256).read_bytes() == DATA
    assert len(server.requests) == 3


def test_downloads_may_overlap(server, tmp_path, monkeypatch):
    monkeypatch.setattr(_download.logger, "info", print)
    server.files["a.gz"] = DATA
    with ThreadPoolExecutor(4) as pool:
        copies = pool.map(lambda _: download(server.url + "a.gz", tmp_path, SHA256).read_bytes(), range(4))
    assert set(copies) == {DATA} and os.listdir(tmp_path) == ["a.gz"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"files": {"a.gz": b"<html>Please log in"}}, f"SHA-256 is .*, not {SHA256}"),
        ({"files": {}}, "404"),
        ({"files": {"a.gz": DATA * 2}}, "more than"),
        ({"broken_replies": 99}, "closed after"),
        ({"stalls": True}, "timed out"),
    ],
)
def test_a_failure_leaves_no_file(server, tmp_path, monkeypatch, fault, message):
    monkeypatch.setattr(_download, "_MAX_BYTES", len(DATA))
    if "stalls" in fault:
        monkeypatch.setattr(_download, "_TIMEOUT_SECONDS", 0.05)
    vars(server).update({"files": {"a.gz": DATA}, **fault})
    with pytest.raises(OSError, match=f"{message}.*put the file there"):
        download(server.url + "a.gz", tmp_path, SHA256)
    assert os.listdir(tmp_path) == []


def test_where_data_sets_are_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TENSORPACK_DATASET", "~/old")
    assert dataset_folder("~/mine", "x") == tmp_path / "mine"
    assert dataset_folder(None, "x") == tmp_path / "common/x"
    monkeypatch.delenv("TOWERPACK_DATASET")
    assert dataset_folder(None, "x") == tmp_path / "old/x"
    monkeypatch.delenv("TENSORPACK_DATASET")
    assert dataset_folder(None, "x") == tmp_path / "towerpack_data/x"
    (tmp_path / "tensorpack_data/x").mkdir(parents=True)
    assert dataset_folder(None, "x") == tmp_path / "tensorpack_data/x"
