import multiprocessing
import warnings

import numpy as np
import pytest

from towerpack import dataflow
from towerpack.dataflow import imgaug
from towerpack.utils import seeds

IMG = np.arange(4, dtype=np.float32).reshape(2, 2)


@pytest.fixture(autouse=True)
def fixed_seed(monkeypatch):
    monkeypatch.setattr(seeds, "_fixed", 11)


def source():
    return dataflow.DataFromList([[IMG]] * 24, shuffle=False)


def corners(flow):
    with flow:
        return [float(img[0, 0]) for (img,) in flow]


@pytest.mark.parametrize("name", ["MultiThreadMapData", "MultiProcessMapData"])
def test_a_users_map_function_gives_one_stream_for_any_workers(name):
    aug = imgaug.AugmentorList([imgaug.Brightness(9, clip=False), imgaug.Flip(horiz=True)])

    def augment(datapoint):
        return [aug.augment(datapoint[0])]

    serial = corners(dataflow.MapData(source(), augment))
    assert len(set(serial)) == 24
    assert corners(getattr(dataflow, name)(source(), 3, augment)) == serial


def test_in_a_users_flow_the_draws_follow_its_seed_and_position():
    class Augmented(dataflow.DataFlow):
        aug = imgaug.Brightness(9, clip=False)

        def __iter__(self):
            for _ in range(4):
                yield [self.aug.augment(IMG)]

    flow, restored, other = Augmented(), Augmented(), Augmented()
    other.set_seed(12)
    first = corners(flow)
    restored.load_state_dict(flow.state_dict())
    second = corners(flow)
    assert len({*first, *second, *corners(other)}) == 12
    assert (corners(restored) or corners(restored)) == second


def test_augmentors_do_not_draw_alike_under_one_seed():
    across, down = imgaug.Flip(horiz=True), imgaug.Flip(vert=True)
    assert {down.augment(across.augment(IMG))[0, 0] for _ in range(40)} == {0, 1, 2, 3}
    twice = imgaug.AugmentorList([imgaug.Flip(horiz=True), imgaug.Flip(horiz=True)])
    assert {twice.augment(IMG)[0, 0] for _ in range(40)} == {0, 1}


def test_the_fixed_seed_decides_and_without_one_nothing_repeats(monkeypatch):
    def draw(seed):
        monkeypatch.setattr(seeds, "_fixed", seed)
        return imgaug.Identity().rng.rand()

    assert draw(1) == draw(1) != draw(2)
    assert draw(None) != draw(None)


def test_forked_copies_do_not_repeat_each_other():
    context, aug = multiprocessing.get_context("fork"), imgaug.Identity()
    aug.rng.rand()
    draws = context.SimpleQueue()
    for _ in range(2):
        worker = context.Process(target=lambda: draws.put(aug.rng.rand()))
        with warnings.catch_warnings(action="ignore"):
            worker.start()
        worker.join()
    assert len({draws.get(), draws.get(), aug.rng.rand()}) == 3
