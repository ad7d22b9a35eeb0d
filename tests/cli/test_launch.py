import signal
import subprocess
import sys
import time

import psutil
import pytest

from towerpack.cli import launch as launcher
from towerpack.cli import main

PRELUDE = """
import json, os, pathlib, signal, sys, time
config = json.loads(os.environ["TF_CONFIG"])
rank, folder = config["task"]["index"], pathlib.Path(__file__).parent
"""


def script(folder, body):
    (folder / "rank.py").write_text(PRELUDE + body)
    return str(folder / "rank.py")


def test_ranks_get_a_cluster_their_arguments_and_labels(tmp_path, capfd):
    body = "print(len(set(config['cluster']['worker'])), sys.argv[1:]); print('bar\\rbar 2', end='', file=sys.stderr)"
    assert main(["launch", "-n", "2", script(tmp_path, body), "-n", "$HOME"]) == 0
    out, err = capfd.readouterr()
    assert sorted(out.splitlines()) == [f"[rank {rank}] 2 ['-n', '$HOME']" for rank in (0, 1)]
    assert "[rank 1] bar\n" in err
    assert "[rank 1] bar 2\n" in err


def test_a_rank_that_a_nameless_signal_kills_is_reported(tmp_path, capfd):
    assert main(["launch", "-n", "1", script(tmp_path, "os.kill(os.getpid(), 40)")]) == 128 + 40
    assert "rank 0 was killed by signal 40" in capfd.readouterr().err


@pytest.mark.parametrize(("restarts", "status"), [(1, 7), (2, 0)])
def test_a_failure_ends_all_and_restarts(tmp_path, capfd, monkeypatch, restarts, status):
    monkeypatch.setattr(launcher, "_TO_EXPLAIN", 0.1)
    monkeypatch.setattr(launcher, "_TO_EXIT", 0.1)
    body = """
signal.signal(signal.SIGTERM, signal.SIG_IGN)
attempt = len(list(folder.glob(f"{rank}-*")))
(folder / f"{rank}-{os.getpid()}").touch()
if attempt < 2:
    while rank == 0 or len(list(folder.glob("0-*"))) <= attempt:
        time.sleep(0.01)
    sys.exit(7)
"""
    assert main(["launch", "-n", "2", "--restarts", str(restarts), script(tmp_path, body)]) == status
    assert capfd.readouterr().err.count("rank 1 exited with status 7") == 2
    assert not [path for path in tmp_path.glob("0-*") if psutil.pid_exists(int(path.name[2:]))]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_passed_on_and_nothing_restarts(tmp_path, number):
    body = f"""
def save(number, frame):
    time.sleep(0.2 * (rank == 0))
    print("saved")
    sys.exit(128 + number)
signal.signal({int(number)}, save)
(folder / f"up{{rank}}").touch()
time.sleep(100)
"""
    command = [sys.executable, "-m", "towerpack", "launch", "-n", "2", "--restarts", "3", script(tmp_path, body)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as launcher:
        while len(list(tmp_path.glob("up*"))) < 2 and launcher.poll() is None:
            time.sleep(0.02)
        launcher.send_signal(number)
        assert launcher.communicate()[0].count("saved") == 2
    assert launcher.returncode == 128 + number


def test_after_ctrl_c_the_chief_has_all_the_time_it_needs_to_save(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(launcher, "_TO_EXPLAIN", 0)
    monkeypatch.setattr(launcher, "_TO_EXIT", 0)
    body = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    (folder / f"up{rank}").touch()
    while rank == 0 and not (folder / "up1").exists():
        time.sleep(0.01)
    if rank == 0:
        os.kill(os.getppid(), signal.SIGINT)
    time.sleep(100)
finally:  # Python then ends by the signal, not with a status
    time.sleep(0.5 * (rank == 0))
    print("saved")
"""
    assert main(["launch", "-n", "2", script(tmp_path, body)]) == 130
    assert "[rank 0] saved" in capfd.readouterr().out


def test_a_signal_while_ranks_start_leaves_none_waiting_for_the_others(tmp_path, monkeypatch):
    start = launcher._start

    def start_after_a_signal(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return start(*arguments)

    monkeypatch.setattr(launcher, "_start", start_after_a_signal)
    assert main(["launch", "-n", "2", script(tmp_path, "time.sleep(5); (folder / 'waited').touch()")]) == 143
    assert not (tmp_path / "waited").exists()


@pytest.mark.parametrize("arguments", [["-n", "0", "x.py"], ["-n", "2"], ["-n", "2", "missing.py"]])
def test_mistakes(arguments, capsys):
    assert main(["launch", *arguments]) == 1
    assert "towerpack launch: error" in capsys.readouterr().err
