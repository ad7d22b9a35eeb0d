from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.predict.recorded import (
    IMAGES,
    SAMPLES,
    Classifier,
    affine,
    affine_config,
    assert_logits,
    classifier_config,
    logged,
)
from towerpack.predict import (
    DataParallelOfflinePredictor,
    ModelExporter,
    MultiTowerOfflinePredictor,
    OfflinePredictor,
    OnlinePredictor,
    PredictConfig,
    SimpleDatasetPredictor,
)
from towerpack.tfutils.sessinit import SessionInit
from towerpack.tfutils.varmanip import SessionUpdate
import tensorflow as tf


@pytest.fixture(scope="module")
def predictor():
    return OfflinePredictor(classifier_config())


@pytest.mark.parametrize("weights", ["run", "weights.npz"])
def test_tensorpacks_weights_give_its_logits(weights):
    with logged() as warnings:
        assert_logits(OfflinePredictor(classifier_config(SAMPLES / weights))(IMAGES)[0])
    assert not warnings
    assert tf.executing_eagerly()


@pytest.mark.parametrize("make", [OfflinePredictor, ModelExporter, lambda config: SimpleDatasetPredictor(config, [])])
def test_a_path_is_no_config(make):
    with pytest.raises(TypeError, match="expected a PredictConfig, not 'train_log/run'"):
        make("train_log/run")


def test_a_missing_batch_axis_is_named(predictor):
    with pytest.raises(ValueError, match="lacks the batch axis"):
        predictor(IMAGES[0])
    with pytest.raises(ValueError, match=r"with shape \(3,\)$"):
        predictor(IMAGES.ravel()[:3])


def test_threads_get_their_own_answers():
    fresh = OfflinePredictor(classifier_config())
    with ThreadPoolExecutor(8) as pool:
        assert_logits(np.concatenate(list(pool.map(lambda image: fresh(image[None])[0], IMAGES))))


@pytest.mark.parametrize("form", [np.asfortranarray, np.ndarray.tolist, tf.constant, lambda x: x.astype(">i4")])
def test_any_form_of_the_same_input(predictor, form):
    assert_logits(predictor(form(IMAGES))[0])


def test_strided_and_empty_batches(predictor):
    assert_logits(predictor(IMAGES[::-2])[0], slice(None, None, -2))
    assert OfflinePredictor(affine_config())(np.zeros((0, 3)))[0].shape == (0, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGES[0],), r"'image'.*\(None, 28, 28\).*\(28, 28\)"),
        ((IMAGES / 255,), "uint8.*float64"),
        ((IMAGES, IMAGES), r"\['image'\], but got 2"),
    ],
)
def test_wrong_input_is_named(predictor, arguments, message):
    with pytest.raises(ValueError, match=message):
        predictor(*arguments)


def test_wrong_names_fail_at_construction():
    with pytest.raises(KeyError, match="did you mean 'logits'"):
        OfflinePredictor(classifier_config(output_names=["logit"]))
    with pytest.raises(ValueError, match="depend on the input 'label'"):
        OfflinePredictor(classifier_config(output_names=["loss"]))


def test_inner_tensors_inputs_and_variables_by_name():
    config = affine_config(input_names=["scaled:0"], output_names=["y", "scaled", "shift", "y"], return_input=True)
    inputs, outputs = OfflinePredictor(config)([[5.0]])
    assert inputs == ([[5.0]],)
    assert [output.item() for output in outputs] == [6, 5, 1, 6]


def test_results_share_no_memory_with_weights_or_inputs():
    def tower(x):
        tf.identity(x, name="same")
        tf.compat.v1.get_variable("w", [64])

    predictor = OfflinePredictor(affine_config(tower, output_names=["same", "w"], session_init={"w": np.ones(64)}))
    for x in [np.ones((1, 64), np.float32) for _ in range(8)]:  # only well-aligned arrays would be shared
        for output in predictor(x):
            output += 1
        assert (x == 1).all()
    assert (predictor(x)[1] == 1).all()


class LoadsScale(SessionInit):
    def _setup_graph(self):
        self.op = tf.compat.v1.global_variables("scale")[0].assign(3.0)

    def _run_init(self, sess):
        sess.run(self.op)


@pytest.mark.parametrize("weights", [None, {"scale": 2.0}, LoadsScale(), [{"scale": 2.0}, SessionInit()]])
def test_a_variable_without_weights_is_never_silent(weights):
    with logged() as warnings:
        OfflinePredictor(affine_config(session_init=weights))
    assert "untrained" in warnings[-1] and "'shift'" in warnings[-1]
    assert ("'scale'" in warnings[-1]) == (weights is None)
    with pytest.raises(ValueError, match="'shift'"):
        OfflinePredictor(affine_config(session_init=weights, require_weights=True))


def test_only_variables_behind_the_outputs_are_required():
    config = affine_config(session_init=LoadsScale(), output_names=["scaled"], require_weights=True)
    assert OfflinePredictor(config)([[2]])[0] == 6


def test_old_keywords_and_a_creator_that_finalizes_the_graph():
    old = PredictConfig(
        Classifier(),
        input_var_names=["image"],
        output_var_names=["logits"],
        session_config=tf.compat.v1.ConfigProto(allow_soft_placement=True),
    )
    old.session_init = SAMPLES / "run"
    assert_logits(OfflinePredictor(old)(IMAGES)[0])
    config = affine_config(session_creator=tf.compat.v1.train.ChiefSessionCreator())
    assert OfflinePredictor(config)([[1]])[0] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": Classifier, "output_names": ["y"]}, "instance"),
        ({"model": Classifier()}, "needs output_names"),
        ({"tower_func": affine, "output_names": ["y"]}, "input_signature"),
        ({"model": Classifier(), "tower_func": affine, "output_names": ["y"]}, "only one"),
        ({"model": Classifier(), "output_names": ["y"], "input_names": ["image", "image"]}, "repeats"),
    ],
)
def test_bad_config(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        PredictConfig(**arguments)


def test_building_in_the_callers_graph():
    with tf.Graph().as_default() as graph:
        assert OfflinePredictor(affine_config(create_graph=False)).graph is graph
        assert OfflinePredictor(affine_config()).graph is not graph


def test_closed_predictor_raises():
    with OfflinePredictor(affine_config()) as predictor:
        assert predictor([[1]])[0] == 3
    with pytest.raises((RuntimeError, tf.errors.CancelledError), match="closed"):
        predictor([[1]])


def test_towers_share_weights_on_their_own_devices():
    multi = MultiTowerOfflinePredictor(affine_config(), [0, 1, 2])
    assert len({one.output_tensors[0].device for one in multi.get_predictors()}) == 3
    assert multi.get_predictor(4) is multi.get_predictor(1)
    assert [one([[1]])[0] for one in (multi, *multi.get_predictors())] == [3] * 4
    SessionUpdate(multi.sess, multi.graph.get_collection("variables")).update({"shift": 10})
    assert [one([[1]])[0] for one in multi.get_predictors()] == [12] * 3


def test_data_parallel_runs_all_towers_in_one_call():
    outputs = DataParallelOfflinePredictor(classifier_config(), 2)(IMAGES[:40], IMAGES[40:])
    assert_logits(np.concatenate(outputs))


def test_online_predictor_finds_its_session_late():
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.string, [None])
        predictor = OnlinePredictor([x], [tf.strings.length(x)])
    with pytest.raises(RuntimeError, match="no session"):
        predictor(["a"])
    with tf.compat.v1.Session(graph=graph):
        assert predictor(["é", b"a\0"])[0].tolist() == [2, 2]
    predictor.sess = tf.compat.v1.Session(graph=graph)
    assert predictor(["abc"])[0].tolist() == [3]
