"""Fuzz the decoder of network messages. Needs atheris; libFuzzer's options follow the command:

python -m benchmarks.dataflow_fuzz -max_total_time=120 -malloc_limit_mb=64
"""

import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["towerpack.utils.serialize"]):
    from towerpack.utils.serialize import dumps, loads

SEEDS = [
    [np.arange(6, dtype=np.float32).reshape(2, 3), 7, "text", b"bytes", None, True, 1.5],
    {"a": (np.int64(3), [()]), 2: np.zeros((0, 4), ">u2"), None: np.array(["é", "text"])},
    (np.array([b"x", [1], None], object), np.array(["2020-01-01"], "M8[D]"), np.array([3], "m8[10ms]")),
    np.array([b"ab"]),
    np.complex64(1),
]


def check(data: bytes) -> None:
    """Only ValueError may come out, and what is accepted must encode again to something that decodes alike."""
    variants = [data]
    if len(data) >= 8:  # mutations rarely keep the head's length right
        variants.append(data[:4] + (len(data) - 8).to_bytes(4, "little") + data[8:])
    for message in variants:
        try:
            value = loads(message)
        except ValueError:
            continue
        again = dumps(loads(dumps(value)))
        if dumps(loads(again)) != again:
            raise AssertionError("the value changed on a round trip")


def main() -> None:
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(dumps(seed))
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
