from pathlib import Path

import pytest

from towerpack.utils import stat_file
from towerpack.utils.stat_file import read_stats

ROW = '{"epoch_num": 1, "global_step": 10, "loss": 0.5}'
ROWS = [{"epoch_num": 1, "global_step": 10, "loss": 0.5}]


def read(folder, text, encoding="utf-8"):
    (folder / "stat.json").write_bytes(text.encode(encoding))
    return read_stats(folder)


def test_tensorpacks_history():
    rows = read_stats(Path(__file__).parents[1] / "data/tensorpack/run")
    assert [(row["epoch_num"], row["global_step"]) for row in rows] == [(1, 100), (2, 200)]
    assert rows[1]["validation_loss"] == 0.6559422016143799


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        f"\r\n[\r\n\t{ROW}\r\n]\r\n",
        f"[{ROW},\n// {ROW}\n]",
        f"/* the best run **/ [{ROW[:-1]}, }}]",
        '[{"epoch_num": 1.0, "global_step": "10", "loss": " 5E-1", "loss": 0.5}]',
    ],
)
def test_edited_files_give_the_same_rows(tmp_path, text, encoding):
    rows = read(tmp_path, text, encoding)
    assert rows == ROWS
    assert type(rows[0]["epoch_num"]) is type(rows[0]["global_step"]) is int


def test_names_that_look_like_comments_are_kept(tmp_path):
    assert read(tmp_path, f'[{ROW[:-1]}, "a//b \\" /*,]": 2}},]')[0]['a//b " /*,]'] == 2


@pytest.mark.parametrize("value", ["null", "NaN", "-Infinity", "1e999", '"nan"'])
def test_non_finite_is_none(tmp_path, value):
    assert read(tmp_path, f"[{ROW.replace('0.5', value)}]")[0]["loss"] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (f"[{ROW}\n{ROW}]", "line 2, column 1.*','"),
        (f"// note\n[{ROW},\n{ROW[:20]}", "line 3"),
        (f"[{ROW.replace('0.5', '0,5')}]", "line 1, column 48"),
        (f"[{ROW}, {ROW.replace('0.5', chr(34) + '0,5' + chr(34))}]", "row 2: 'loss' is \"0,5\""),
        (f"[{ROW.replace('0.5', 'true')}]", "'loss' is true"),
        (f"[{ROW.replace('0.5', '[1]')}]", "'loss' is a list"),
        (f"[{ROW.replace('10', '1.5')}]", "'global_step' is 1.5"),
        (f'[{ROW[:-1]}, "loss": 1}}]', "'loss' twice"),
        ('[{"loss": 1}]', "row 1 has no 'epoch_num'"),
        (ROW, "holds an object"),
        ("[3]", "row 1 is 3"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("/* " * 100_000, "line 1, column 1", id="open comments"),
        pytest.param('"' + '\\"' * 100_000, "line 1, column 1", id="open strings"),
        pytest.param(f"[{ROW.replace('0.5', chr(34) + '1' * 200_000 + 'x' + chr(34))}]", "'loss' is", id="digits"),
    ],
)
def test_errors_name_the_file_place_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"stat.json: .*{message}"):
        read(tmp_path, text)


def test_size_limit_and_missing_file(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="neither stat.json nor stats.json"):
        read_stats(tmp_path)
    monkeypatch.setattr(stat_file, "MAX_BYTES", 10)
    with pytest.raises(ValueError, match="limit"):
        read(tmp_path, f"[{ROW}]")
