import multiprocessing
import queue
import signal
import subprocess
import sys
import threading

import pytest

import towerpack as tp
from tests.callbacks.tiny import run, v1
from tests.training import hooks
from towerpack.utils.concurrency import LoopThread, ShareSessionThread, StoppableThread


def survive_ctrl_c(connection):
    signal.raise_signal(signal.SIGINT)
    connection.send("alive")
    signal.pause()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_helpers_ignore_ctrl_c_and_end_with_a_failed_run():
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=survive_ctrl_c, args=(theirs,), daemon=True)
    thread = LoopThread(lambda: thread.queue_get_stoppable(queue.Queue()))

    def fail(self):
        assert ours.poll(60) and process.is_alive() and thread.is_alive()
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run([tp.StartProcOrThread([process, thread]), hooks(trigger=fail)])
    assert process.exitcode == -signal.SIGTERM and not thread.is_alive()
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_a_thread_shares_the_default_session():
    seen = []
    thread = ShareSessionThread(threading.Thread(target=lambda: seen.append(v1.get_default_session())))
    trainer = run([tp.StartProcOrThread(thread)], epochs=1)
    thread.join()
    assert seen == [trainer.sess]


def test_a_paused_loop_resumes_and_stops():
    calls = queue.Queue()
    thread = LoopThread(lambda: (thread.pause(), calls.put("called")))
    thread.start()
    calls.get(timeout=60)
    thread.resume()
    calls.get(timeout=60)
    thread.stop()
    thread.join(60)
    assert calls.empty() and not thread.is_alive()


def test_a_stopped_thread_gives_up_on_a_full_queue():
    thread, full = StoppableThread(), queue.Queue(1)
    thread.queue_put_stoppable(full, "first")
    threading.Timer(0.01, thread.stop).start()
    thread.queue_put_stoppable(full, "second")
    assert list(full.queue) == ["first"]


def test_a_child_does_not_keep_the_interpreter_from_exiting():
    script = """
import multiprocessing, sys, time
from towerpack.utils.concurrency import ensure_proc_terminate
child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(100,))
ensure_proc_terminate([child])
child.start()
sys.exit("tensorflow" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
