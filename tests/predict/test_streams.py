"""The predictors that take their inputs from dataflows, input sources and queues."""

import itertools
import threading

import numpy as np
import pytest

from tests.predict.recorded import IMAGES, LABELS, affine_config, assert_logits, classifier_config, logged
from towerpack.dataflow import DataFromList
from towerpack.input_source import FeedInput, QueueInput, TensorInput, TFDatasetInput
from towerpack.predict import (
    FeedfreePredictor,
    MultiProcessDatasetPredictor,
    MultiThreadAsyncPredictor,
    MultiTowerOfflinePredictor,
    OfflinePredictor,
    SimpleDatasetPredictor,
)
import tensorflow as tf

BATCHES = [[IMAGES[start : start + 10], LABELS[start : start + 10]] for start in range(0, 64, 10)]


@pytest.mark.parametrize("form", [lambda dp: dp, lambda dp: dp[:1], lambda dp: {"label": dp[1], "image": dp[0]}])
def test_dataset_predictor_makes_one_pass_each_time(form):
    predictor = SimpleDatasetPredictor(classifier_config(), DataFromList(list(map(form, BATCHES)), shuffle=False))
    for _ in range(2):
        assert_logits(np.concatenate([logits for (logits,) in predictor.get_result()]))


def test_parallel_dataset_predictor_keeps_order_with_a_reused_buffer():
    def datapoints():
        buffer = np.zeros((1, 1), np.float32)
        for number in range(50):
            buffer[:] = number
            yield [buffer]

    results = MultiProcessDatasetPredictor(affine_config(), datapoints(), nr_proc=3).get_all_result()
    assert [y.item() for (y,) in results] == list(range(1, 100, 2))


@pytest.mark.parametrize(("bad", "message"), [([1, 2], "2 components"), ({"z": 1}, "lacks"), (np.ones(1), "ndarray")])
def test_bad_datapoint_is_named(bad, message):
    with pytest.raises((TypeError, ValueError), match=f"datapoint 1 .*{message}"):
        SimpleDatasetPredictor(affine_config(), [[[[1]]], bad]).get_all_result()


@pytest.mark.parametrize("source", [FeedInput, QueueInput])
def test_feedfree_predictor_goes_round(source):
    config = classifier_config(output_names=["logits", "label"])
    threads = set(threading.enumerate())
    with FeedfreePredictor(config, source(DataFromList(BATCHES, shuffle=False))) as predictor:
        logits, labels = map(np.concatenate, zip(*(predictor() for _ in BATCHES), strict=True))
        assert_logits(logits)
        assert labels.tolist() == LABELS.tolist()
        assert_logits(predictor()[0], slice(10))
    assert set(threading.enumerate()) <= threads
    with pytest.raises(RuntimeError, match="closed"):
        predictor()


def test_feedfree_predictor_on_tensorflows_own_data():
    with FeedfreePredictor(affine_config(), TensorInput(lambda: [tf.ones([1, 1])])) as predictor:
        assert predictor()[0] == 3
    source = TFDatasetInput(lambda: tf.data.Dataset.from_tensor_slices([[0.0], [5.0]]).batch(1))
    with FeedfreePredictor(affine_config(), source) as predictor:
        assert [predictor()[0].item() for _ in range(3)] == [1, 11, 1]


def test_async_predictor_answers_each_sample():
    predictors = MultiTowerOfflinePredictor(classifier_config(), 2).get_predictors()
    done = []
    with MultiThreadAsyncPredictor(predictors, batch_size=7) as server:
        futures = [server.put_task([image], done.append) for image in IMAGES]
        assert_logits(server(IMAGES[3])[0], 3)
    assert_logits([future.result(0)[0] for future in futures])
    assert len(done) == 64
    assert not any(thread.is_alive() for thread in server.threads)
    with pytest.raises(RuntimeError, match="closed"):
        server.put_task([IMAGES[0]])


def test_async_predictor_batches_what_waits():
    sizes = []
    server = MultiThreadAsyncPredictor([lambda x: (sizes.append(len(x)), [x])[1]], batch_size=4)
    buffer, futures = np.zeros(2), []
    with logged() as warnings:
        for number in range(11):
            buffer[:] = number
            futures.append(server.put_task([buffer]))
    assert len(warnings) == 1 and "start()" in warnings[0]
    assert futures.pop().cancel()
    server.close()
    assert sizes == [4, 4, 2]
    assert [future.result(0)[0][0] for future in futures] == list(range(10))


def test_async_failure_reaches_only_the_sample_at_fault():
    def tower(x):
        tf.debugging.check_numerics(x, "bad sample", name="y")

    server = MultiThreadAsyncPredictor([OfflinePredictor(affine_config(tower, session_init=None))], batch_size=9)
    samples = [[1.0], [np.nan], [2.0], [3.0, 4.0], [[5.0]]]
    futures = [server.put_task([sample]) for sample in samples]
    server.close()
    failed = [future.exception(0) is not None for future in futures]
    assert failed == [False, True, False, False, True]
    answers = [future.result()[0].tolist() for future in itertools.compress(futures, np.logical_not(failed))]
    assert answers == [[1], [2], [3, 4]]


def test_async_output_needs_a_row_for_each_sample():
    with MultiThreadAsyncPredictor([lambda x: [x.sum()]]) as server, pytest.raises(ValueError, match="one row"):
        server(1.0)
