"""Memory and rate of a two-worker map over N and 10 N items: python -m benchmarks.dataflow_scaling"""

import time

import numpy as np
import psutil
from tabulate import tabulate

from towerpack.dataflow import DataFromList, MultiProcessMapDataZMQ


def megabytes_in_use() -> float:
    """Of this process and its workers, with shared pages counted once."""
    me = psutil.Process()
    return sum(process.memory_full_info().pss for process in [me, *me.children()]) / 1e6


def measure(items: int, item_bytes: int) -> tuple[float, float]:
    """(items per second, megabytes in use near the end of the pass)."""
    source = DataFromList(range(items), shuffle=False)
    with MultiProcessMapDataZMQ(source, 2, lambda index: np.full(item_bytes, index % 256, np.uint8)) as flow:
        iterator = iter(flow)
        next(iterator)
        start = time.perf_counter()
        for _ in range(items - 2):
            next(iterator)
        return (items - 2) / (time.perf_counter() - start), megabytes_in_use()


def main() -> None:
    rows = [
        [f"{item_bytes:,}", f"{items:,}", *(f"{value:,.0f}" for value in measure(items, item_bytes))]
        for item_bytes, base in ((128, 100_000), (9_600_000, 1_000))
        for items in (base, 10 * base)
    ]
    print(tabulate(rows, ["bytes an item", "items", "items/s", "MB in use"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
