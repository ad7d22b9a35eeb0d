"""Runs the benchmarks one after another: python -m benchmarks

With --long, it runs instead those that check learning and endurance, which take hours.
"""

import argparse
import os
import subprocess
import sys

SPEED = (
    "training",
    "real_size",
    "rewrites",
    "recomputation",
    "every_step",
    "end_to_end",
    "towers",
    "predictor",
    "building",
    "start_up",
    "distributed",
    "dataflow",
    "dataflow_scaling",
    "dqn_speed",
    "rcnn_speed",
)
LONG = ("long_run", "kills", "kills --jit on", "gpt", "pretrained", "dqn_learning cartpole variants control minatar")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", action="store_true")
    failed, env = [], {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
    for command in LONG if parser.parse_args().long else SPEED:
        print(f"\n## python -m benchmarks.{command}", flush=True)
        if subprocess.run([sys.executable, "-m", *f"benchmarks.{command}".split()], env=env).returncode:
            failed.append(command)
    if failed:
        sys.exit(f"These benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
