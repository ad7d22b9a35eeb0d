"""The sockets that carry datapoints between machines: addresses, keys and the two ends."""

import ipaddress
import os
import socket as sockets
import stat
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from towerpack.dataflow.resources import POLL_SECONDS, Resource, Wait
from towerpack.utils import logger
from towerpack.utils.argtools import log_once

# ZMQ enforces its size limit by disconnecting, with no error. So that limit is never set below this size, and a sender
# first announces the size of each larger message. Either way the receiver learns the size, and can report it.
ANNOUNCED_ABOVE = 2**20
ANNOUNCEMENT = struct.Struct("<4sQ")
ANNOUNCEMENT_MAGIC = b"TPK\xff"
_ENCRYPTION_BYTES = 64
_KEEPALIVE_SECONDS = 30
# A failed handshake gives one of these two events, depending on which end notices the mismatch first.
_HANDSHAKE_FAILED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
_EVENTS = zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | _HANDSHAKE_FAILED
_REDIAL_SECONDS = 1.0
_LINGER_MILLISECONDS = 500


def check_address(address: object) -> str:
    if not (isinstance(address, str) and address.startswith(("tcp://", "ipc://")) and address[6:]):
        raise ValueError(f"{address!r} is not an address; use 'tcp://HOST:PORT' or 'ipc://PATH'")
    return address


def check_key(name: str, key: str | bytes) -> bytes:
    """A CURVE key as 40 characters of Z85. The error does not show it, as it may be a secret."""
    text = key.encode() if isinstance(key, str) else key
    with suppress(Exception):
        if len(z85.decode(text.strip())) == 32:
            return text.strip()
    raise ValueError(f"{name} is not a CURVE key, which has 40 characters; make a pair with zmq.curve_keypair()")


def is_local(address: str) -> bool:
    """Whether only this machine can reach a socket bound to `address`."""
    if address.startswith("ipc://"):
        return True
    host = address.removeprefix("tcp://").rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", "lo", "lo0")


def warn_if_exposed(address: str, has_keys: bool) -> None:
    if not (has_keys or is_local(address)):
        logger.warning(
            f"Binding {address} without keys: anyone who can reach that port can read or forge datapoints. "
            "Pass secret_key=, or bind 127.0.0.1."
        )


def attach(socket: zmq.Socket, address: str, bind: bool, cleanup: ExitStack) -> str:
    """Bind or connect, and return the address with any wildcard filled in."""
    if bind:
        warn_if_exposed(address, has_keys=socket.mechanism == zmq.CURVE)
    socket.ipv6 = "[" in address
    # TCP keepalive notices a machine that has vanished. ZMQ's heartbeats would mistake a full queue for one.
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, _KEEPALIVE_SECONDS
    path = address[6:] if bind and address.startswith("ipc://") and address[6] not in "@*" else None
    if path:
        _check_path_is_free(path)
    try:
        if bind:
            socket.bind(address.replace("tcp://localhost:", "tcp://127.0.0.1:"))
        else:
            socket.connect(address)
    except zmq.ZMQError as error:
        verb = "bind" if bind else "connect to"
        raise OSError(error.errno, f"cannot {verb} {address}: {error.strerror}; check the address") from None
    if path:
        cleanup.callback(Path(path).absolute().unlink, missing_ok=True)
    return socket.getsockopt_string(zmq.LAST_ENDPOINT) if bind else address


def _check_path_is_free(path: str) -> None:
    """ZMQ deletes whatever is at the path, be it a user's file or another run's socket."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise FileExistsError(f"cannot bind ipc://{path}: that is a file, not a socket; choose another path")
    with sockets.socket(sockets.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(path) == 0:
            raise FileExistsError(f"cannot bind ipc://{path}: another program is listening there; choose another path")


class _Monitor:
    """Follows a socket's connections, since ZMQ does not redial after a refusal, even once the peer has restarted."""

    def __init__(self, socket: zmq.Socket, events: int, cleanup: ExitStack) -> None:
        self._socket = socket
        self._hung_up = 0  # connections that ZMQ has dropped and is not retrying
        self._events = socket.context.socket(zmq.PAIR)
        self._events.rcvhwm = 0  # a full queue of events would block ZMQ's own thread
        socket.monitor("inproc://events", events)
        cleanup.callback(socket.disable_monitor)
        self._events.connect("inproc://events")

    def events(self) -> Iterator[int]:
        while self._events.poll(0):
            event = recv_monitor_message(self._events)["event"]
            if event == zmq.EVENT_CONNECT_RETRIED:
                self._hung_up = max(self._hung_up - 1, 0)
            elif event == zmq.EVENT_DISCONNECTED:
                self._hung_up += 1
            yield event

    def redial_if_hung_up(self, addresses: Sequence[str]) -> None:
        if self._hung_up and not self._events.poll(0):
            self._hung_up = 0
            for address in addresses:
                with suppress(zmq.ZMQError):
                    self._socket.disconnect(address)
                self._socket.connect(address)


class Sender:
    """The PUSH socket of `send_dataflow_zmq`. `keys` are its own secret one and the receiver's public one."""

    def __init__(
        self, address: str, bind: bool, hwm: int, keys: tuple[bytes, bytes] | None, cleanup: ExitStack
    ) -> None:
        self._bind, self._next_look = bind, 0.0
        context = zmq.Context()
        cleanup.callback(context.destroy, linger=_LINGER_MILLISECONDS)
        self._socket = socket = context.socket(zmq.PUSH)
        socket.sndhwm, socket.sndtimeo = hwm, int(POLL_SECONDS * 1000)
        socket.maxmsgsize = ANNOUNCED_ABOVE  # nothing but a handshake should ever come back
        if keys:
            socket.curve_secretkey, socket.curve_serverkey = keys
            socket.curve_publickey = zmq.curve_public(keys[0])
        self._monitor = _Monitor(socket, _EVENTS | zmq.EVENT_HANDSHAKE_FAILED_AUTH, cleanup)
        self.address = attach(socket, address, bind, cleanup)

    def try_to_send(self, message: bytes) -> bool:
        """False if there was no room for it within POLL_SECONDS."""
        try:
            self._socket.send(message, copy=False)
        except zmq.Again:
            self._look_at_events()
            return False
        return True

    def _look_at_events(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _REDIAL_SECONDS
        for event in self._monitor.events():
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                reason = "it refused this sender's key; add the public key to its sender_keys"
            elif event & _HANDSHAKE_FAILED:
                reason = "the handshake failed; perhaps only one end has keys, or receiver_key is another's"
            else:
                continue
            log_once(f"send_dataflow_zmq keeps trying the receiver on {self.address}, but {reason}.", "warning")
        if not self._bind:
            self._monitor.redial_if_hung_up([self.address])


class _SenderKeys:
    def __init__(self, keys: Sequence[bytes]) -> None:
        self._keys = keys

    def callback(self, domain: str, key: bytes) -> bool:
        if key not in self._keys:
            log_once("RemoteDataZMQ refused a sender whose public key is not in sender_keys.", "warning")
        return key in self._keys


class Receiver(Resource):
    """The PULL socket of a RemoteDataZMQ."""

    def __init__(
        self,
        addresses: Sequence[str],
        bind: bool,
        hwm: int,
        max_bytes: int,
        keys: tuple[bytes, Sequence[bytes]] | None,
    ) -> None:
        super().__init__("RemoteDataZMQ")
        self._bind, self._max_bytes = bind, max_bytes
        self._next_look = 0.0
        with self._or_close():
            context = zmq.Context()
            self._cleanup.callback(context.destroy, linger=0)
            self._socket = context.socket(zmq.PULL)
            self._socket.rcvhwm, self._socket.rcvtimeo = hwm, int(POLL_SECONDS * 1000)
            self._socket.maxmsgsize = max(max_bytes, ANNOUNCED_ABOVE) + _ENCRYPTION_BYTES
            if keys:
                self._require_keys(*keys)
            self._monitor = _Monitor(self._socket, _EVENTS, self._cleanup)
            self.addresses = [attach(self._socket, address, bind, self._cleanup) for address in addresses]

    def _require_keys(self, secret_key: bytes, sender_keys: Sequence[bytes]) -> None:
        from zmq.auth.thread import ThreadAuthenticator  # loads asyncio

        authenticator = ThreadAuthenticator(self._socket.context)
        authenticator.configure_curve_callback("*", _SenderKeys(sender_keys))
        authenticator.start()
        self._cleanup.callback(authenticator.stop)
        # Registered last, so the socket closes first: without an authenticator, ZMQ admits everyone.
        self._cleanup.callback(self._socket.close, linger=0)
        self._socket.curve_secretkey, self._socket.curve_server = secret_key, True

    def has_message(self) -> bool:
        with self._lock:
            return self.usable and bool(self._socket.poll(0))

    def receive(self, timeout: float | None) -> memoryview:
        """The next message. Raises ValueError for one that is refused, TimeoutError or DataFlowTerminated."""
        wait = None
        while True:
            with self._lock:
                self.check_open()
                try:
                    message = self._try_to_receive()
                except zmq.ZMQError:
                    self.check_open()  # a signal handler may have closed the socket under this very thread
                    raise
            if message is not None:
                return message
            wait = wait or Wait(self.stage, f"a datapoint on {' or '.join(self.addresses)}")
            wait.log_if_stalled()
            if timeout is not None and wait.seconds + POLL_SECONDS >= timeout:
                raise TimeoutError(
                    f"no datapoint came on {' or '.join(self.addresses)} for {timeout:g} s; "
                    "check that send_dataflow_zmq is running with this address and matching keys, or raise timeout"
                )

    def _try_to_receive(self) -> memoryview | None:
        while True:
            if time.monotonic() >= self._next_look:
                self._look_at_events()
            try:
                frame = self._socket.recv(copy=False)
            except zmq.Again:
                if not self._bind:
                    self._monitor.redial_if_hung_up(self.addresses)
                return None
            if frame.more:
                while self._socket.recv(copy=False).more:
                    pass
                raise ValueError("it has several parts, but send_dataflow_zmq sends one")
            size = len(frame)
            announces = size == ANNOUNCEMENT.size and frame.bytes.startswith(ANNOUNCEMENT_MAGIC)
            if announces:
                size = ANNOUNCEMENT.unpack(frame.bytes)[1]
            if size > self._max_bytes:
                raise ValueError(f"it has {size} bytes, and max_message_bytes is {self._max_bytes}; raise that limit")
            if not announces:
                return frame.buffer
            if not self.usable or not self._socket.poll(0):
                return None

    def _look_at_events(self) -> None:
        self._next_look = time.monotonic() + POLL_SECONDS
        for event in self._monitor.events():
            if event & _HANDSHAKE_FAILED:
                log_once(
                    "A handshake with RemoteDataZMQ failed; perhaps only one end has keys, or they differ.", "warning"
                )
            elif event == zmq.EVENT_DISCONNECTED:
                log_once(
                    f"A sender to {' or '.join(self.addresses)} disconnected: it stopped, was refused, "
                    f"or sent over max_message_bytes ({self._max_bytes}) at once. It may connect again.",
                    "warning",
                )
