import subprocess
import sys

from tests.training import read_points, read_rows


def test_the_classifier_learns_digits(tmp_path):
    command = [sys.executable, "-m", "examples.basics", "--logdir", tmp_path, "--seed", "0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    rows = read_rows(tmp_path)
    assert rows[-1]["validation_error"] < 0.1
    assert rows[-1]["learning_rate"] < rows[0]["learning_rate"]
    assert {"input", "param-summary/fc0/W-histogram"} <= {tag for tag, _, _ in read_points(tmp_path)}
    assert (tmp_path / "model-88.index").exists()
