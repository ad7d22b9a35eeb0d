import os
import time

import pytest

from benchmarks.report import show
from benchmarks.turns import Contender, Results, Turns, race


def at_a_rate(turns, rate):
    """On a clock that moves half a second at each reading."""
    time.perf_counter = iter(index / 2 for index in range(10**6)).__next__
    while True:
        turns.begin()
        turns.end(rate // 2 * int(os.environ.get("FACTOR", 1)))


def missing(turns):
    import no_such_peer  # noqa: F401


def dies_after_warming_up(turns):
    for _ in range(3):
        turns.begin()
        turns.end(1)
    os._exit(3)


def test_a_race_adds_up_ranks_and_skips_peers_that_fail():
    results = race(
        [
            Contender("towerpack", at_a_rate, {"rate": 10}, [{}, {"FACTOR": "2"}]),
            Contender("absent", missing),
            Contender("frail", dies_after_warming_up),
        ],
        rounds=2,
        seconds=0,
    )
    assert results.figures == {"towerpack": [30, 30]}
    assert results.skipped == {
        "absent": "ModuleNotFoundError: No module named 'no_such_peer'",
        "frail": "exit status 3",
    }


def test_towerpacks_own_failure_ends_the_benchmark():
    with pytest.raises(SystemExit, match="no_such_peer"):
        race([Contender("towerpack", missing)], rounds=1, seconds=0)


def test_a_turn_counts_only_the_time_inside_its_epochs(monkeypatch):
    reading, writing = os.pipe()
    turns = Turns(writing)
    monkeypatch.setattr("sys.stdin.readline", lambda: "3\n")
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", iter([0, 2, 100, 102]).__next__)
        for _ in range(2):
            turns.begin()
            turns.end(10)
    with os.fdopen(reading) as reports:
        assert reports.readline() == "5.0\n"


def test_a_target_is_held_against_the_fastest_peer_and_never_against_a_skipped_one(capsys):
    results = Results({"ours": [4, 8, 6], "A slow": [1, 2, 1], "A fast": [2, 2, 4], "B slow": [1, 1, 1]}, {"B": "why"})
    show("title", "steps/s", results, {"A": 2.5, "A slow": 4, "B": 1})
    printed = capsys.readouterr().out
    assert "2.00 (1.50 to 4.00)" in printed
    assert printed.splitlines()[-4:] == [
        "B was skipped: why",
        "Target 2.5 against A fast: 2.00, MISSED",
        "Target 4 against A slow: 4.00, met",
        "Target 1 against B: not measured",
    ]
