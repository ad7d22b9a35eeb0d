from types import SimpleNamespace

import pytest

import towerpack as tp
from tests.callbacks.tiny import rates, run, run_until
from tests.training import hooks
from towerpack.callbacks.human_setter import read_hyper_file


def read(tmp_path, data):
    path = tmp_path / "hyper.txt"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_hyper_file(path, ["lr", "decay"])


@pytest.mark.parametrize(
    "data",
    [
        "lr:0.001",
        "\r\n# lowered\r\n  lr = 1E-3  # was 0.01\r\n",
        "lr: 1\rLR\u00a0:\t.001\r",
        '"lr:0": "0.001",',
        "lr：１e−3",
        "lr: 0.001".encode("utf-16"),
        "lr: 0.001".encode("utf-8-sig"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, data):
    assert read(tmp_path, data) == ({"lr": 0.001}, [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("lr: 0,001", "decimal point"),
        ("lr: 1\nlr: 1e-", "'1e-' is not a finite number"),
        ("lr: nan", "not a finite number"),
        ("lr:", "not a finite number"),
        ("lr 0.1", "a colon"),
        ("lrr: 0.1", "did you mean 'lr'"),
    ],
)
def test_a_faulty_line_is_named_and_the_others_count(tmp_path, line, cause):
    values, (problem,) = read(tmp_path, f"decay: 2\n{line}")
    assert values == {"decay": 2}
    assert cause in problem and f"hyper.txt, line {2 + line.count(chr(10))}" in problem


@pytest.mark.parametrize(
    ("data", "cause"), [(b"lr: 1 \xff\xfe", "UTF-8"), ("lr: 1\n" * 20_000, "limit")], ids=["a", "b"]
)
def test_an_unreadable_file_is_named(tmp_path, data, cause):
    values, (problem,) = read(tmp_path, data)
    assert not values and cause in problem


def test_edits_take_effect_and_typos_do_not_end_the_run(tmp_path, log):
    texts = ["lr: 8\nsize: 3", "lr: 4o", "lr: 1e99", "lr: 2", ""]
    editor = hooks(after_epoch=lambda self: (tmp_path / "hyper.txt").write_text(texts[self.epoch_num - 1]))
    options = SimpleNamespace(size=1)
    setters = [tp.HumanHyperParamSetter("lr"), tp.HumanHyperParamSetter(tp.ObjAttrParam(options, "size"))]
    assert rates([editor, *setters], tmp_path)[::2] == [64, 8, 8, 8, 2]
    assert repr(options.size) == "3"
    assert log.text.count("WARNING Ignoring") == 2 and "'4o'" in log.text and "1e+99" in log.text


def test_an_edit_made_while_stopped_holds_at_once(tmp_path):
    run_until(1, [tp.HumanHyperParamSetter("lr")], tmp_path)
    (tmp_path / "hyper.txt").write_text("lr: 2")
    assert rates([tp.HumanHyperParamSetter("lr")], tmp_path, epochs=1) == [2]


def test_it_needs_a_folder():
    with pytest.raises(ValueError, match="set_logger_dir"):
        run([tp.HumanHyperParamSetter("lr")])
