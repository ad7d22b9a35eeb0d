import runpy
import sys

import numpy as np
import pytest

from tests.training import assert_same, read_events, read_rows
import tensorflow as tf


@pytest.fixture
def gan(monkeypatch):
    pytest.importorskip("sklearn")

    def run(folder, *arguments):
        monkeypatch.setattr(
            sys, "argv", ["gan", "--logdir", str(folder), "--seed=1", "--steps-per-epoch=5", *arguments]
        )
        runpy.run_module("examples.basics.gan", run_name="__main__")
        reader = tf.train.load_checkpoint(str(folder))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}

    return run


def test_it_trains_both_networks_shows_samples_and_resumes(gan, tmp_path):
    whole = gan(tmp_path / "whole", "--epochs=2")
    assert whole["optimizer/iteration"] == whole["optimizer/iteration_1"] == whole["global_step"] == 10
    assert {"generator_cost", "discriminator_cost"} <= read_rows(tmp_path / "whole")[-1].keys()
    values = [value for event in read_events(tmp_path / "whole") for value in event.summary.value]
    first, second = (
        tf.io.decode_png(one.image.encoded_image_string) for one in values if one.tag.startswith("samples")
    )
    assert first.shape[:2] == (400, 400)
    assert np.any(first != second)

    halfway = gan(tmp_path / "parts", "--epochs=1")
    assert all(
        np.any(halfway[f"{net}/dense/bias"] != whole[f"{net}/dense/bias"]) for net in ("generator", "discriminator")
    )
    assert_same(gan(tmp_path / "parts", "--epochs=2", "--resume"), whole)
