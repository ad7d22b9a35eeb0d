"""Addresses and keys of the sockets that carry datapoints between machines."""

import ipaddress
import os
import socket as sockets
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq
from zmq.utils import z85

from towerpack.utils import logger

_KEEPALIVE_SECONDS = 30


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
    socket.ipv6 = "[" in address
    # Notices a machine that vanished. ZMQ's own heartbeats would take back-pressure for that.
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
