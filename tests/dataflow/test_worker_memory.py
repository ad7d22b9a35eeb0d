import platform
import resource

import pytest

from towerpack.dataflow import DataFromList, MultiProcessMapDataZMQ

PAGES = 1000


def count_faults(_):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    images = [b"x" * (PAGES * resource.getpagesize() // 2) for _ in range(6)]
    del images
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize("is_users_choice", [False, True])
def test_a_worker_reuses_freed_memory_unless_the_user_has_chosen(monkeypatch, is_users_choice):
    if is_users_choice:
        monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "0")
    with MultiProcessMapDataZMQ(DataFromList(range(6), shuffle=False), 1, count_faults, start_method="spawn") as flow:
        *_, faults = flow
    assert (faults > PAGES) == is_users_choice
