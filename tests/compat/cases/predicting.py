"""Tensorpack's predictors, called as programs call them."""

import numpy as np
import pytest

from tests.compat.cases.line import Line, ones
import tensorflow as tf
import tensorpack as tp


@pytest.fixture(autouse=True)
def _in_a_new_graph():
    with tf.Graph().as_default():
        yield


def predict_config(**options):
    return tp.PredictConfig(
        model=Line(),
        session_init=tp.DictRestore({"W": np.float32(3)}),
        input_var_names=["x"],
        output_var_names=["y"],
        **options,
    )


def test_predictors():
    x = np.ones(2)
    results = [
        tp.OfflinePredictor(predict_config(return_input=True, session_creator=tp.NewSessionCreator()))(x)[1],
        tp.get_predict_func(predict_config(session_config=tp.get_default_sess_config()))(x),
        tp.MultiTowerOfflinePredictor(predict_config(), [0, 1]).get_predictor(1)(x),
        next(tp.SimpleDatasetPredictor(predict_config(), ones()).get_result()),
        tp.FeedfreePredictor(predict_config(), tp.QueueInput(ones()))(),
    ]
    assert [result[0].tolist() for result in results] == [[3, 3]] * 5


def test_predicting_in_ones_own_session():
    model, source = Line(), tp.PlaceholderInput()
    source.setup(model.get_inputs_desc())
    with tp.PredictTowerContext(""):
        model.build_graph(*source.get_input_tensors())
    with tf.Session() as sess:
        tp.DictRestore({"W": np.float32(3)}).init(sess)
        predictor = tp.OnlinePredictor(source.get_input_tensors(), tp.get_tensors_by_names(["y"]))
        with tp.MultiThreadAsyncPredictor([predictor], batch_size=2) as pool:
            assert pool.put_task([2.0]).result(60) == [6]


def test_exporting(tmp_path):
    exporter = tp.ModelExporter(predict_config())
    exporter.export_serving(str(tmp_path / "served"))
    exporter.export_compact(str(tmp_path / "frozen.pb"))
    [y] = tf.import_graph_def(tf.GraphDef.FromString((tmp_path / "frozen.pb").read_bytes()), {"x": [2.0]}, ["y:0"])
    with tf.Session() as sess:
        assert sess.run(y) == [6] and (tmp_path / "served/saved_model.pb").exists()
