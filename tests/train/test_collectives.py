import numpy as np
import pytest

import towerpack as tp
from tests.training import Net, assert_same, batches, train, v1, weights
from towerpack.graph.session_config import session_config_for
from towerpack.tfutils.collectives import all_gather, all_reduce_sum, broadcast
import tensorflow as tf


def on_towers(build, *steps):
    """For each step, a list of one array for each tower: every tower's `build(input, index)`."""
    towers, inputs, built = len(steps[0]), [], []
    with tf.Graph().as_default() as graph:
        for index, array in enumerate(steps[0]):
            with tf.device(f"/cpu:{index}"), tp.TowerContext(f"tower{index}", True, index=index, total=towers):
                inputs.append(v1.placeholder(array.dtype, [None, *array.shape[1:]]))
                built.append(build(inputs[-1], index))
        with v1.Session(config=session_config_for(graph)) as session:
            return [session.run(built, dict(zip(inputs, step, strict=True))) for step in steps]


def rows(*counts):
    return [
        np.random.RandomState(seed).uniform(0, 255, (count, 3)).astype("float32") for seed, count in enumerate(counts)
    ]


def test_towers_gather_any_number_of_rows_of_any_type():
    types = ["float32", "float16", "bfloat16", "uint8", "int32", "int64", "bool"]
    steps = rows(2, 0, 5), rows(0, 0, 0), rows(40, 1, 1)
    results = on_towers(lambda x, _: [(tf.cast(x, one), all_gather(tf.cast(x, one))) for one in types], *steps)
    for towers in results:
        for pairs in zip(*towers, strict=True):
            for _, gathered in pairs:
                np.testing.assert_array_equal(gathered, np.concatenate([own for own, _ in pairs]), strict=True)


def test_sums_and_broadcasts_follow_a_shape_that_changes():
    def build(x, _):
        whole = -tf.cast(x, tf.int32)
        return all_reduce_sum(x), all_reduce_sum(whole), broadcast(x, root=1), broadcast(whole), broadcast(x > 99)

    steps = rows(2, 2), rows(7, 7)
    for (a, b), towers in zip(steps, on_towers(build, *steps), strict=True):
        for found in towers:
            np.testing.assert_equal(found, (a + b, -a.astype(int) - b.astype(int), b, -a.astype(int), a > 99))


def test_each_tower_gets_all_towers_gradients_for_what_it_gave():
    def build(x, index):
        costs = all_gather(x) ** 2 / 2, broadcast(x[:1], root=1)
        return [tf.gradients(cost * (index + 1), x)[0] for cost in costs]

    a, b = rows(1, 2)
    [[first, second]] = on_towers(build, [a, b])
    np.testing.assert_allclose(np.concatenate([first[0], second[0]]), 3 * np.concatenate([a, b]), rtol=1e-6)
    assert (first[1].tolist(), second[1].tolist()) == ([[0, 0, 0]], [[3, 3, 3], [0, 0, 0]])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda x, _: all_reduce_sum(x), tf.errors.InvalidArgumentError, r"same shape.*\[3 300\]"),
        (lambda x, _: all_gather(x[0, 0]), ValueError, "scalar"),
        (lambda x, _: broadcast(x, root=2), ValueError, "from 0 to 1"),
        (lambda x, _: all_gather(tf.as_string(x)), TypeError, "string"),
    ],
)
def test_what_cannot_be_exchanged_is_an_error(build, error, message):
    with pytest.raises(error, match=message):
        on_towers(build, rows(1, 100))


def test_a_contrastive_loss_on_two_towers_trains_as_on_one():
    def model():
        return Net(
            lambda x: x + tf.nn.softmax(tf.matmul(x, every := all_gather(x), transpose_b=True)) @ every,
            make_optimizer=v1.train.GradientDescentOptimizer,
        )

    alone = train(model(), dataflow=batches(8), max_epoch=1)
    together = train(model(), tp.SyncMultiGPUTrainerReplicated(2), dataflow=batches(4), max_epoch=1)
    assert_same(weights(alone), weights(together), 1e-5)
