import numpy as np
import pytest

import towerpack as tp
from tests.training import Net, batches, read_rows, samples, train, v1, weights
import tensorflow as tf

X, LABELS = (np.stack(part) for part in zip(*samples(21), strict=True))


def expected(trainer):
    w = weights(trainer)
    logits = np.tanh(X @ w["fc0/W"] + w["fc0/b"]) @ w["fc1/W"] + w["fc1/b"]
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(21), LABELS]
    return pytest.approx((losses.mean(), (logits.argmax(1) != LABELS).mean()), abs=1e-5)


def flow():
    return batches(4, 21, remainder=True)


def dataset():
    return tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(4)


RUNNERS = {
    "dataflow": lambda scores: tp.InferenceRunner(flow(), scores),
    "list": lambda scores: tp.InferenceRunner(list(flow()), scores, device=-1),
    "staged": lambda scores: tp.InferenceRunner(tp.StagingInput(tp.QueueInput(flow())), scores),
    "eager dataset": lambda scores: tp.InferenceRunner(tp.TFDatasetInput(dataset()), scores),
    "unsized dataset": lambda scores: tp.InferenceRunner(
        tp.TFDatasetInput(lambda: dataset().filter(lambda *_: True)), scores
    ),
    "parallel dataset": lambda scores: tp.DataParallelInferenceRunner(tp.TFDatasetInput(dataset), scores, 2),
    **{f"{n} towers": lambda scores, n=n: tp.DataParallelInferenceRunner(flow(), scores, n) for n in (2, 4, 7)},
}


@pytest.mark.parametrize("kind", RUNNERS)
def test_every_sample_counts_once(tmp_path, kind):
    runner = RUNNERS[kind]([tp.ScalarStats("loss:0"), tp.ClassificationError()])
    trainer = train(folder=tmp_path, callbacks=[runner], max_epoch=2, steps_per_epoch=2)
    row = read_rows(tmp_path)[-1]
    assert (row["validation_loss"], row["validation_error"]) == expected(trainer)


def test_the_training_flow_may_validate_too(tmp_path):
    both = flow()
    runner = tp.InferenceRunner(both, [tp.ScalarStats("loss"), tp.ClassificationError()])
    trainer = train(folder=tmp_path, dataflow=both, callbacks=[runner], max_epoch=3)
    row = read_rows(tmp_path)[-1]
    assert (row["validation_loss"], row["validation_error"]) == expected(trainer)
    np.testing.assert_array_equal(weights(trainer)["fc0/W"], weights(train(dataflow=flow(), max_epoch=3))["fc0/W"])


def test_scalars_summarised_only_when_not_training(tmp_path):
    class Quiet(Net):
        def build_graph(self, x, label):
            cost = super().build_graph(x, label)
            if self.training:
                return cost
            mean = tf.reduce_mean(x, name="moving")
            tp.add_moving_summary(mean)
            v1.summary.scalar("old", mean)
            tf.summary.scalar("new", mean)
            tf.summary.histogram("ignored", x)

    train(Quiet(), folder=tmp_path, callbacks=[tp.InferenceRunner(flow(), []), tp.InferenceRunner(flow(), [], "test")])
    (row,) = read_rows(tmp_path)
    names = ["moving", "old", "new", "test/moving", "test/old", "test/new"]
    assert row.keys() == {"epoch_num", "global_step", "loss", *names}
    assert [row[name] for name in names] == pytest.approx([X.mean()] * 6, abs=1e-6)


def test_inferencers_of_ones_own_and_binary_statistics(tmp_path):
    class Count(tp.Inferencer):
        def _get_fetches(self):
            return ["label"]

        def _before_inference(self):
            self.count = 0

        def _on_fetches(self, results):
            self.count += len(results[0])

        def _after_inference(self):
            return {"count": self.count}

    runner = tp.InferenceRunner(flow(), [Count(), tp.BinaryClassificationStats("label", "label")])
    train(folder=tmp_path, callbacks=[runner], max_epoch=2)
    assert [(row["count"], row["val_recall"]) for row in read_rows(tmp_path)] == [(21, 1), (21, 1)]


def test_an_error_rate_needs_a_vector():
    with pytest.raises(ValueError, match="one value for each sample"):
        train(callbacks=[tp.InferenceRunner(flow(), tp.ClassificationError("loss"))])
