"""Datapoints across machines: any number of senders, one receiver."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from towerpack.dataflow.arguments import error_limit
from towerpack.dataflow.base import DataFlowTerminated, as_flow
from towerpack.dataflow.resources import Wait
from towerpack.dataflow.sockets import (
    ANNOUNCED_ABOVE,
    ANNOUNCEMENT,
    ANNOUNCEMENT_MAGIC,
    Receiver,
    Sender,
    check_address,
    check_key,
)
from towerpack.dataflow.stage import Stage, stage_of
from towerpack.dataflow.stages.mapping import is_logged
from towerpack.dataflow.stages.sources import LiveSource
from towerpack.utils import logger
from towerpack.utils.arguments import whole_number
from towerpack.utils.serialize import MAX_DEPTH, MAX_VALUES, dumps, loads

# Old programs ask for 'zmq_ops' to reach ZMQInput, which reads msgpack like every other receiver.
_FORMATS = (None, "msgpack", "zmq_op", "zmq_ops")


def send_dataflow_zmq(
    df: Iterable[Any],
    addr: str,
    hwm: int = 50,
    format: str | None = None,
    bind: bool = False,
    *,
    secret_key: str | bytes | None = None,
    receiver_key: str | bytes | None = None,
) -> None:
    """Send pass after pass of `df` to a RemoteDataZMQ, until interrupted or until another thread closes `df`.

    It waits while `hwm` datapoints are queued, and while the receiver is not up yet, restarts or refuses this sender.
    `secret_key` is this sender's CURVE key, and `receiver_key` the receiver's public one.
    """
    if format not in _FORMATS:
        raise ValueError(f"format is {format!r}, but datapoints travel only as msgpack; leave it out")
    if (secret_key is None) != (receiver_key is None):
        raise ValueError("send_dataflow_zmq got only one of secret_key and receiver_key; pass both or neither")
    flow, address, hwm = as_flow(df), check_address(addr), whole_number("hwm", hwm)
    keys = None
    if secret_key is not None and receiver_key is not None:
        keys = check_key("secret_key", secret_key), check_key("receiver_key", receiver_key)
    with ExitStack() as cleanup, suppress(DataFlowTerminated):
        cleanup.enter_context(flow).reset_state()  # before the socket exists, so that workers do not inherit it
        sender, stage = Sender(address, bind, hwm, keys, cleanup), stage_of(flow)
        logger.info(f"Sending datapoints on {sender.address}.")
        while stage.state.phase == "ready":
            _send_pass(stage, sender)


def _send_pass(stage: Stage, sender: Sender) -> None:
    number = -1
    for number, datapoint in enumerate(stage.flow):
        try:
            message = dumps(datapoint)
        except (TypeError, ValueError) as error:
            error.add_note(f"Raised by send_dataflow_zmq on datapoint {number} of a pass.")
            raise
        if len(message) > ANNOUNCED_ABOVE:
            _send(ANNOUNCEMENT.pack(ANNOUNCEMENT_MAGIC, len(message)), stage, sender)
        _send(message, stage, sender)
    if number < 0:
        raise ValueError(f"a pass of {stage.name} has no datapoints, so there is nothing to send")


def _send(message: bytes, stage: Stage, sender: Sender) -> None:
    wait = Wait("send_dataflow_zmq", f"the receiver on {sender.address} to take a datapoint")
    while stage.state.phase == "ready":
        if sender.try_to_send(message):
            return
        wait.log_if_stalled()
    raise DataFlowTerminated("the dataflow was closed")


class RemoteDataZMQ(LiveSource):
    """The endless stream of what `send_dataflow_zmq` sends to one or two addresses. A live source.

    Args:
        hwm: the most datapoints queued here for each sender; senders wait beyond that.
        bind: listen on the addresses, or with False connect to senders that do.
        timeout: raise TimeoutError after this many seconds without a datapoint.
        max_message_bytes, max_depth, max_values: limits of one datapoint's size, nesting and number of elements.
        max_errors: how many malformed or oversized messages to log and skip; the next one raises ValueError.
        secret_key, sender_keys: this end's CURVE key, and the public keys of the senders that it admits.
    """

    def __init__(
        self,
        addr1: str,
        addr2: str | None = None,
        hwm: int = 50,
        bind: bool = True,
        *,
        timeout: float | None = None,
        max_message_bytes: int = 2**28,
        max_depth: int = MAX_DEPTH,
        max_values: int = MAX_VALUES,
        max_errors: float = 0,
        secret_key: str | bytes | None = None,
        sender_keys: Sequence[str | bytes] | str | bytes = (),
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds or None, but is {timeout!r}")
        senders = [sender_keys] if isinstance(sender_keys, str | bytes) else list(sender_keys)
        if (secret_key is None) != (not senders):
            raise ValueError("RemoteDataZMQ got only one of secret_key and sender_keys; pass both or neither")
        self._addresses = [check_address(address) for address in ([addr1] if addr2 is None else [addr1, addr2])]
        self._bind, self._hwm, self._timeout = bind, whole_number("hwm", hwm), timeout
        self._max_bytes = whole_number("max_message_bytes", max_message_bytes)
        self._max_depth, self._max_values = whole_number("max_depth", max_depth), whole_number("max_values", max_values)
        self._keys = None
        if secret_key is not None:
            self._keys = check_key("secret_key", secret_key), [check_key("one of sender_keys", key) for key in senders]
        self.max_errors = error_limit(max_errors)
        self.num_errors = 0

    @property
    def addresses(self) -> list[str]:
        """The addresses in use. After `reset_state()`, a port given as `*` is filled in."""
        receiver = self._flow_state.resource
        return list(receiver.addresses if receiver else self._addresses)

    def inexact_reason(self) -> str:
        return "RemoteDataZMQ is a live source, so it carries on with whatever its senders send"

    def _flow_connect(self) -> Receiver:
        return Receiver(self._addresses, self._bind, self._hwm, self._max_bytes, self._keys)

    def _flow_would_wait(self) -> bool:
        receiver = self._flow_state.resource
        return receiver is None or not receiver.has_message()

    def _flow_take(self, resource: Receiver) -> Any:
        while True:
            try:
                return loads(resource.receive(self._timeout), max_depth=self._max_depth, max_values=self._max_values)
            except ValueError as error:
                self._refuse(error)

    def _refuse(self, error: ValueError) -> None:
        text = f"RemoteDataZMQ refused a message on {' or '.join(self.addresses)}: {error}"
        if self.num_errors >= self.max_errors:
            raise ValueError(text) from None
        self.num_errors += 1
        if is_logged(self.num_errors):
            logger.warning(f"{text} ({self.num_errors} so far)")
