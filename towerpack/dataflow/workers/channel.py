"""The connection between a consumer and one of its worker processes.

A message is one ZMQ multipart: a msgpack header, the msgpack values, then the raw frames of those large arrays for
which shared memory had no room. An object that msgpack cannot hold is pickled and signed with a secret that only the
two ends know; nothing is unpickled before its signature has been checked.
"""

import hashlib
import hmac
import pickle
import struct
from typing import Any, NamedTuple

import cloudpickle
import msgpack
import numpy as np
import zmq

from towerpack.dataflow.workers import shared_memory
from towerpack.utils.serialize import ARRAY, MESSAGES, SCALAR, TUPLE
from towerpack.utils.values import describe_array, is_plain

_INLINE_BELOW = 2**14
_SHARED, _FRAME, _PICKLE = 10, 11, 12
_NUMBER = struct.Struct("<Q")
_SIGNATURE_SIZE = 32
_MORE, _LAST = int(zmq.SNDMORE | zmq.NOBLOCK), int(zmq.NOBLOCK)


class Link(NamedTuple):
    """What both ends of a channel have to know."""

    address: str
    secret: bytes
    forked: bool
    to_worker: int | None  # descriptors of shared memory
    from_worker: int | None
    worker: int = 0  # its number in the pool


def _extension(code: int, data: bytes) -> msgpack.ExtType:
    return tuple.__new__(msgpack.ExtType, (code, data))  # a third of the time of ExtType(), which checks its fields


class Parcel:
    """Values on their way out. Each is copied when it is added, so its owner may go on to change it."""

    def __init__(self, channel: "Channel") -> None:
        self.channel = channel
        self.size = 0
        self.packed: list[bytes] = []
        self.frames: list[bytes] = []
        self.slots: list[int] = []
        self._packer = msgpack.Packer(default=self._convert, strict_types=True, unicode_errors="surrogatepass")

    def add(self, value: Any) -> None:
        slots = len(self.slots)
        try:
            packed = self._packer.pack(value)
        except Exception as error:
            self.channel.writer.release(self.slots[slots:])
            del self.slots[slots:]
            raise TypeError(f"this datapoint cannot be sent to another process: {error}") from error
        self.packed.append(packed)
        self.size += len(packed)

    def seal(self) -> None:
        del self._packer  # breaks a reference cycle, so that the frames are freed without the garbage collector

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is tuple:
            return [MESSAGES.tuple_tag, *value]
        is_array = kind is np.ndarray or kind is np.memmap
        if not (is_array or isinstance(value, np.number | np.bool_)) or not is_plain(value.dtype):
            return _extension(_PICKLE, self.channel.signed_pickle(value))
        description = describe_array(value.dtype, value.shape)
        if value.nbytes < _INLINE_BELOW and len(description) < 256:
            data = b"%c%b%b" % (len(description), description, value.tobytes())
            return _extension(ARRAY if is_array else SCALAR, data)
        self.size += value.nbytes
        offset = self.channel.writer.write(value)
        if offset is not None:
            self.slots.append(offset)
            return _extension(_SHARED, _NUMBER.pack(offset) + description)
        self.frames.append(value.tobytes())
        return _extension(_FRAME, _NUMBER.pack(len(self.frames) - 1) + description)


class Channel:
    """One end of a link. Only one thread at a time may send or receive."""

    def __init__(self, link: Link, context: zmq.Context, *, in_worker: bool) -> None:
        self._link = link
        self.writer = shared_memory.Writer(link.from_worker if in_worker else link.to_worker)
        self._reader = shared_memory.Reader(link.to_worker if in_worker else link.from_worker)
        self.socket = context.socket(zmq.PAIR)
        # Each reply answers a request, and the consumer limits those; so neither end ever blocks in a send.
        self.socket.sndhwm = self.socket.rcvhwm = self.socket.linger = 0
        self.socket.reconnect_ivl = 5

    def send(self, header: list[Any], parcel: Parcel) -> None:
        parcel.seal()
        values = b"".join([b"\xdd", len(parcel.packed).to_bytes(4, "big"), *parcel.packed])  # a msgpack array
        frames = [msgpack.packb([self._reader.take_freed(), *header]), values, *parcel.frames]
        for frame in frames[:-1]:
            self.socket.send(frame, _MORE, copy=False)
        self.socket.send(frames[-1], _LAST, copy=False)

    def receive(self) -> tuple[list[Any], list[Any] | Exception]:
        """The next message's header, and its values or the reason why they cannot be rebuilt here."""
        freed, *header = msgpack.unpackb(self.socket.recv())
        frames = [self.socket.recv(copy=False)]
        while frames[-1].more:
            frames.append(self.socket.recv(copy=False))
        self.writer.release(freed)
        problems: list[Exception] = []

        def rebuild(code: int, data: bytes) -> Any:
            if code in (ARRAY, SCALAR):
                start = 1 + data[0]
                dtype, shape, _ = MESSAGES.read_description(data[1:start])
                array = np.ndarray(shape, dtype, data, start)
                return array.copy() if code == ARRAY else array[()]
            if code == TUPLE:
                return MESSAGES.tuple_tag
            if code == _PICKLE:
                try:
                    return self._unpickle(data)
                except Exception as error:  # go on, so that the slots of the other arrays are freed
                    return problems.append(error)
            (number,) = _NUMBER.unpack_from(data)
            dtype, shape, _ = MESSAGES.read_description(data[_NUMBER.size :])
            if code == _SHARED:
                return self._reader.view(number, dtype, shape)
            return np.require(np.ndarray(shape, dtype, frames[1 + number].buffer), requirements=["A", "W"])

        values = msgpack.unpackb(
            frames[0].buffer,
            ext_hook=rebuild,
            list_hook=MESSAGES.from_list,
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
        return header, problems[0] if problems else values

    def close(self) -> None:
        """Let go of the socket and the memory, which is unmapped once no array views it."""
        self.socket.close()
        self.writer, self._reader = shared_memory.Writer(None), shared_memory.Reader(None)

    def signed_pickle(self, value: Any) -> bytes:
        try:
            # After a fork both ends have the same classes, which plain pickle keeps by naming them.
            data = (pickle if self._link.forked else cloudpickle).dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            data = cloudpickle.dumps(value)
        return self._signature(data) + data

    def _unpickle(self, signed: bytes) -> Any:
        data = memoryview(signed)[_SIGNATURE_SIZE:]
        if not hmac.compare_digest(signed[:_SIGNATURE_SIZE], self._signature(data)):
            raise ValueError("refused an object that was not signed by this dataflow's own process")
        return pickle.loads(data)

    def _signature(self, data: Any) -> bytes:
        return hmac.digest(self._link.secret, data, hashlib.sha256)
