"""Input sources under their older names."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from towerpack import input_source
from towerpack.dataflow import DataFlowTerminated
from towerpack.utils.concurrency import ShareSessionThread
import tensorflow as tf

__all__ = ["EnqueueThread", "FeedfreeInput", "StagingInputWrapper"]

FeedfreeInput = input_source.InputSource


def StagingInputWrapper(input: input_source.InputSource, towers: Any = None, nr_stage: int = 1) -> Any:
    """StagingInput, which finds the towers itself."""
    return input_source.StagingInput(input, nr_stage)


class EnqueueThread(ShareSessionThread):
    """Fills a TensorFlow queue from a dataflow, pass after pass. It closes the queue if it fails, so nobody hangs."""

    def __init__(self, queue: Any, ds: Any, placehdrs: Sequence[tf.Tensor]):
        super().__init__()
        self.name, self.daemon = f"EnqueueThread {queue.name}", True
        self.queue, self.dataflow, self.placehdrs = queue, ds, placehdrs
        self.op = queue.enqueue(placehdrs)
        self.close_op = queue.close(cancel_pending_enqueues=True)

    def run(self) -> None:
        with self.default_sess():
            try:
                with suppress(tf.errors.CancelledError, tf.errors.OutOfRangeError, DataFlowTerminated):
                    while self._enqueue_one_pass():
                        pass
            finally:
                with suppress(RuntimeError, tf.errors.OpError):  # the session has been closed
                    self.close_op.run()

    def _enqueue_one_pass(self) -> int:
        count = 0
        for datapoint in self.dataflow:
            if isinstance(datapoint, dict):
                datapoint = [datapoint[placeholder.op.name] for placeholder in self.placehdrs]
            self.op.run(dict(zip(self.placehdrs, datapoint, strict=True)))
            count += 1
        return count
