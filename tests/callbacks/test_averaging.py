import pytest

import towerpack as tp
from tests.callbacks.tiny import Line, flow, history, run
from tests.training import values
from towerpack.tfutils.varmanip import load_checkpoint_vars
from towerpack.utils.interrupts import Interrupted


def expected_average(steps, decay):
    average = 0.0
    for earlier in range(steps):
        kept = min(decay, earlier / (earlier + 9))
        average = kept * average + (1 - kept) * 64 * (earlier + 1)
    return pytest.approx(average, rel=1e-6)


def validation(prefix="validation"):
    return tp.InferenceRunner(flow(), tp.ScalarStats("weight", prefix), tower_name=prefix)


class TwoCalls(tp.SimpleTrainer):
    def run_step(self):
        self.hooked_sess.run(self.costs[0])
        self.hooked_sess.run(self.train_op)


@pytest.mark.parametrize("make_trainer", [lambda: tp.SyncMultiGPUTrainerReplicated(2), TwoCalls])
def test_evaluation_and_export_see_the_average_and_training_does_not(tmp_path, make_trainer):
    average = tp.AveragedWeights(0.25)
    best = tp.MinSaver("mean_weight", filename="best")
    callbacks = [average.applied_to(tp.Callbacks([best, validation("mean")])), average, validation("raw")]
    trainer = run(callbacks, tmp_path, epochs=3, trainer=make_trainer())
    assert history(trainer, "raw_weight") == [(2, 128), (4, 256), (6, 384)]
    assert history(trainer, "mean_weight") == [(step, expected_average(step, 0.25)) for step in (2, 4, 6)]
    assert load_checkpoint_vars(tmp_path / "best")["w"] == expected_average(2, 0.25)
    config = tp.PredictConfig(model=Line(), session_init=str(tmp_path / "averaged"), output_names=["weight"])
    assert tp.OfflinePredictor(config)([1.0]) == [expected_average(6, 0.25)]


def test_periodic_evaluation_swaps_only_when_due():
    average, swaps = tp.AveragedWeights(save=False), []
    applied = average.applied
    average.applied = lambda: swaps.append(average.global_step) or applied()
    periodic = tp.PeriodicTrigger(validation(), every_k_steps=3, before_train=True)
    trainer = run([average, average.applied_to(periodic)], epochs=1, steps_per_epoch=5)
    assert history(trainer, "validation_weight") == [(0, 0), (3, expected_average(3, 0.999))]
    assert swaps == [0, 3, 5]


def test_an_interrupted_evaluation_puts_the_weights_back():
    class Evaluation(tp.Callback):
        def _trigger(self):
            with pytest.raises(Interrupted), average.applied():
                assert values(self.trainer)["w"] == expected_average(2, 0.999)
                raise Interrupted

    average = tp.AveragedWeights(save=False)
    assert values(run([average, Evaluation()], epochs=1))["w"] == 128


def test_misuse_is_refused():
    average = tp.AveragedWeights(save=False)
    with pytest.raises(ValueError, match="ModelSaver"):
        average.applied_to(tp.PeriodicTrigger(tp.ModelSaver(), 5))
    with pytest.raises(ValueError, match="among the callbacks"):
        run([average.applied_to(tp.Callback())])
    with pytest.raises(ValueError, match="decay is 999"):
        tp.AveragedWeights(999)
