"""`towerpack check`."""

import json

import pytest

from tests.compat.installed import PROGRAMS
from towerpack.cli import main

SOURCE = """\
import tensorflow as tf
from tensorflow.contrib import cudnn_rnn, seq2seq
from tensorpack import *
from tensorpack.tfutils import symbolic_functions as symbf
from tensorpack.dataflow.plasma import Store
import horovod.tensorflow as hvd
slim = tf.contrib.slim

def build(x, BatchQueueInput):
    raise SystemExit("this must not run")
    BatchRenorm("bn", x)
    Conv2D("conv", x, 3, stride=2, seed=1)
    slim.conv2d(x, 3, 3), slim.maxout(x)
    cudnn_rnn.CudnnGRU(1, 2)
    symbf.huber_loss(x), symbf.soft_max(x)
    hvd.rank(), hvd.allreduce(x)
    AutoResumeTrainConfig(max_epoch=1, nr_tower=2, step_per_epoch=1, max_epochs=3)
    tf.estimator.Estimator()
    ForkedLayer(x)
    BatchQueueInput(x), dataset.Cifar10("train", do_validation=True)
    tf.nn.rnn_cell.GRUCell(3), tf.nn.rellu(x)
    from tensorflow.python.ops import nn_ops, no_longer_ops
"""
EXPECTED = [
    (5, "plasma"),
    (11, "renorm=True"),
    (12, "Conv2D takes no seed="),
    (13, "tf.contrib.slim.maxout is not supported by towerpack; use tf.layers"),
    (14, "dynamic_rnn"),
    (15, "soft_max"),
    (16, "HorovodTrainer"),
    (17, "did you mean 'max_epoch'"),
    (18, "write a ModelDesc"),
    (19, "ForkedLayer is not defined"),
    (20, "do_validation="),
    (21, "did you mean 'relu'"),
    (22, "no_longer_ops was private"),
]


@pytest.fixture
def check(capsys):
    def run(*paths):
        status = main(["check", *map(str, paths)])
        return status, capsys.readouterr().out.splitlines()

    return run


def test_the_programs_that_run_have_no_problems(check):
    assert check(PROGRAMS) == (0, ["No problems in 8 files."])


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.encode(),
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        SOURCE.replace("\n", "  # é\n").replace("import tensorflow as tf  # é", "import tensorflow as tf").encode(),
    ],
    ids=["plain", "windows", "accents"],
)
def test_each_problem_has_its_file_line_and_remedy(check, tmp_path, content):
    (tmp_path / "model.py").write_bytes(content)
    status, (*lines, total) = check(tmp_path)
    assert (status, total) == (1, "13 problems in 1 file.")
    for line, (number, words) in zip(lines, EXPECTED, strict=True):
        assert line.startswith(f"{tmp_path / 'model.py'}:{number}: ") and words in line


def test_notebooks_are_reported_by_cell(check, tmp_path):
    cells = [("markdown", "# A title"), ("code", "!ls\nimport tensorflow as tf"), ("code", "%time 1\ntf.contrib.opt")]
    notebook = {"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]}
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook))
    assert check(tmp_path)[1][0].startswith(f"{tmp_path / 'a.ipynb'}, cell 3:2: tf.contrib.opt is not supported")


@pytest.mark.parametrize(
    ("cell", "is_read"),
    [
        ("print('%d'\n      % 1)", True),
        ("%cd data\nsame = (1\n        != 2\n        % 3)", True),
        ("!pip install a \\\n    b==1 c", True),
        ("tf.nn.relu?\n??tf.nn", True),
        ("\n%%bash\nls -l /", True),
        ("print 'x'", False),
    ],
)
def test_no_cell_hides_a_notebooks_other_problems(check, tmp_path, cell, is_read):
    cells = ["import tensorflow as tf", cell, "tf.contrib.opt"]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": [{"cell_type": "code", "source": one} for one in cells]}))
    *unread, last, _ = check(tmp_path)[1]
    assert "cell 3:1: tf.contrib.opt" in last
    assert ["cell 2:1: not checked" in line for line in unread] == [True] * (not is_read)


def test_files_that_cannot_be_read_are_problems_and_bundled_copies_are_skipped(check, tmp_path):
    files = {
        "a.py": b"\nprint 'x'",
        "b.py": b"x = " + b"-" * 100_000 + b"1",
        "c.py": b"#" * (2**22 + 1),
        "d.ipynb": b"[]",
    }
    files |= {"e.py": b"\0\xff", "tensorpack/dataflow/base.py": b"print 'x'", ".git/hook.py": b"print 'x'"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    status, (*lines, total) = check(tmp_path)
    assert (status, total) == (1, "5 problems in 5 files.")
    assert "a.py:2: " in lines[0] and all("not checked" in line for line in lines)


def test_a_path_without_programs_is_an_error(tmp_path, capsys):
    assert [main(["check", str(path)]) for path in (tmp_path, tmp_path / "absent")] == [1, 1]
    assert capsys.readouterr().err.count("error:") == 2
