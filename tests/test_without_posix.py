"""Windows, as far as hiding what it lacks can stand in for it."""

import subprocess
import sys

PROGRAM = """
import importlib, mmap, multiprocessing, os, pkgutil, select, shutil, signal, socket, sys, time
import numpy as np, tensorflow as tf, zmq  # these have their own builds for Windows

multiprocessing.set_start_method("fork")  # locks of the other kinds start a tracker, which Windows does not need
for name in "fcntl resource pwd grp termios tty pty".split():
    sys.modules[name] = None
for module, names in {
    os: "fork register_at_fork sched_getaffinity getuid geteuid killpg setsid getpgid sysconf uname getloadavg "
    "memfd_create statvfs fdatasync pread pwrite fchmod symlink WNOHANG O_DIRECTORY O_NONBLOCK O_CLOEXEC O_ASYNC",
    signal: "SIGUSR1 SIGUSR2 SIGURG SIGKILL SIGHUP SIGALRM SIGCHLD SIGPIPE SIGQUIT alarm setitimer siginterrupt "
    "pthread_kill pthread_sigmask",
    select: "poll epoll",
    socket: "AF_UNIX",
    time: "clock_gettime pthread_getcpuclockid",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
os.supports_dir_fd.clear()
importlib.reload(shutil)  # it then takes the paths that it takes on Windows
os.environ["PATH"] = ""  # no grep either
pair = socket.socketpair
socket.socketpair = lambda: pair(1)  # Windows has one without AF_UNIX

import towerpack as tp

for module in pkgutil.walk_packages(tp.__path__, "towerpack."):
    if not module.name.startswith("towerpack.compat.") and not module.name.endswith("__main__"):
        importlib.import_module(module.name)

class Model(tp.ModelDesc):
    def inputs(self):
        return [tf.TensorSpec([None, 2], tf.float32, "x")]

    def build_graph(self, x):
        return tf.reduce_mean(tp.FullyConnected("fc", x, 1) ** 2, name="loss")

    def optimizer(self):
        return tf.compat.v1.train.AdamOptimizer()

def train(folder, epochs):
    tp.logger.set_logger_dir(folder, "k")
    flow = tp.BatchData(tp.MultiThreadMapData(tp.FakeData([[2]], 8), 2, list), 2)
    options = dict(model=Model(), callbacks=[tp.ModelSaver()], max_epoch=epochs, seed=0)
    config = tp.AutoResumeTrainConfig(dataflow=flow, **options)
    tp.launch_train_with_config(config, tp.SimpleTrainer())
    return tp.load_checkpoint_vars(folder)["fc/W"]

assert not np.array_equal(train("resumed", 1), unbroken := train("unbroken", 2))
assert np.array_equal(train("resumed", 2), unbroken)
assert tp.cli.main(["launch", "-n", "2", "-m", "this"]) != 0
assert list(tp.MultiProcessMapData([1], 0, str)) == ["1"]
list(tp.MultiProcessMapData([1], 1, str))
"""


def test_a_run_trains_saves_and_resumes_and_only_more_processes_are_refused(tmp_path):
    result = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert "cannot start worker processes on this system" in result.stderr.splitlines()[-1], result.stderr[-3000:]
    assert "ranks can be launched only on a POSIX system" in result.stderr
