import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import towerpack as tp
from tests.training import assert_same, read_rows
import tensorflow as tf

ROOT = Path(__file__).parents[2]
COLOURS = {"blue": (0, 0, 200), "red": (200, 0, 0)}
SEEDED = """
import runpy, towerpack as tp, keras
keras.utils.set_random_seed(0)
tp.fix_rng_seed(0)
runpy.run_module("examples.basics.finetune", run_name="__main__")
"""


def save_tiny_preset(folder):
    keras_hub = pytest.importorskip("keras_hub", exc_type=ImportError)
    keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block").save_to_preset(folder)
    keras_hub.layers.ResNetImageConverter((32, 32), scale=1 / 255).save_to_preset(folder)


def test_it_learns_colours_without_a_warning_and_exports_the_best_weights(tmp_path):
    save_tiny_preset(tmp_path / "preset")
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(200):
            pixels = colour + rng.integers(50, size=(rng.integers(8, 20), 12, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "images" / name / f"{number}.png")
    command = [sys.executable, "-c", SEEDED, "images", "--preset=preset", "--size=16"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TF_CPP_MIN_LOG_LEVEL": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert [line for line in result.stderr.splitlines() if line.strip() and "%|" not in line] == []
    assert "WARNING" not in result.stdout

    run = tmp_path / "train_log" / "finetune"
    best = max(row["validation_f1"] for row in read_rows(run))
    assert best > 0.9 and f"{{'validation_f1': {best}}}" in result.stdout
    assert Image.open(run / "confusion_matrix.png").width > 300
    model = tf.saved_model.load(str(run / "saved_model"))
    _, validation = tp.dataset.ImageFolder.train_and_validation(tmp_path / "images", resize=16)
    images, labels = map(np.array, zip(*validation, strict=True))
    served = model.signatures["serving_default"](image=images)["class"].numpy().astype(str)
    assert f1_score(np.take(list(COLOURS), labels), served, average="macro") == pytest.approx(best)
    exported, kept = (tp.load_checkpoint_vars(run / name) for name in ("saved_model/variables/variables", "best"))
    assert_same(exported, {name: kept[name] for name in exported})


def test_the_guide_shows_the_example_as_it_is():
    assert (ROOT / "examples/basics/finetune.py").read_text() in (ROOT / "docs/guides/fine-tuning.md").read_text()
