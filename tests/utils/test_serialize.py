import collections
import contextlib
import struct
import tracemalloc
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from towerpack.utils.serialize import ARRAY, OBJECTS, SCALAR, TUPLE, dumps, loads

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
keys = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary()
dtypes = hnp.scalar_dtypes() | hnp.byte_string_dtypes() | hnp.unicode_string_dtypes()
arrays = hnp.arrays(dtypes, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
values = st.recursive(
    keys | st.floats() | arrays | arrays.map(np.transpose) | st.integers(0, 9).map(np.int16),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(keys, inner),
    max_leaves=6,
)
SAMPLE = {"image": np.arange(6, dtype="<u2").reshape(2, 3), "rest": (1, -0.5, "é", b"\0", [None, np.float32(2)])}


def exact(value):
    """Equal only for values of the same types and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, list | tuple | dict):
        return type(value), [exact(item) for item in (value.items() if isinstance(value, dict) else value)]
    return type(value), repr(value)


def message(head, body=b""):
    start = struct.pack("<3sBI", b"TPK", 1, len(head)) + head
    return start + bytes(-len(start) % 64) + body if body else start


def array_head(dtype, shape, code=ARRAY):
    return msgpack.packb(msgpack.ExtType(code, msgpack.packb([dtype, shape])))


@quick
@given(values)
def test_round_trip(value):
    assert exact(loads(dumps(value))) == exact(value)


@quick
@given(values, st.data())
def test_damage_gives_a_value_or_a_value_error(value, data):
    encoded = bytearray(dumps(value))
    place = data.draw(st.integers(0, len(encoded) - 1))
    with pytest.raises(ValueError):
        loads(encoded[:place])
    encoded[place] = data.draw(st.integers(0, 255))
    with contextlib.suppress(ValueError):
        dumps(loads(encoded))


def test_the_stored_sample_still_loads():
    assert exact(loads((Path(__file__).parents[1] / "data" / "datapoint-v1.bin").read_bytes())) == exact(SAMPLE)


def test_subclasses_and_object_arrays():
    point = collections.namedtuple("Point", "x y")(1, np.str_("a"))
    assert exact(loads(dumps(collections.OrderedDict(a=point)))) == exact({"a": (1, "a")})
    assert loads(dumps(np.array([[b"a\0"], [None]], object))).tolist() == [[b"a\0"], [None]]


def test_arrays_are_writable():
    assert all(array.flags.writeable for array in loads(dumps([np.zeros(3), np.zeros(10**5)])))


@pytest.mark.parametrize("value", [{1}, 2**64, np.zeros(1, "i1,f4"), np.ma.array([1]), Path("a")], ids=repr)
def test_what_cannot_be_encoded(value):
    with pytest.raises(TypeError, match="cannot encode"):
        dumps([value])


HOSTILE = {
    "later version": b"TPK\x02" + bytes(8),
    "head longer than the message": b"TPK\x01\xff\xff\xff\xff\x00",
    "empty head": message(b""),
    "huge list": message(b"\xdd\xff\xff\xff\xff"),
    "huge map": message(b"\xdf\xff\xff\xff\xff"),
    "huge bytes": message(b"\xc6\xff\xff\xff\xff"),
    "many large lists": message(b"\xdc\xff\xff" * 1000),
    "deep": message(b"\x91" * 100_000 + b"\x00"),
    "huge array": message(array_head("<f8", [2**40])),
    "huge array of nothing": message(array_head("|S0", [2**40])),
    "negative side": message(array_head("|u1", [-1]), b"a"),
    "array of pointers": message(array_head("|O", [1]), bytes(8)),
    "structured dtype": message(array_head("<i4,O", [1]), bytes(12)),
    "dtype that does not exist": message(array_head("<f3", [1]), bytes(3)),
    "text beyond Unicode": message(array_head("<U1", [1]), b"\xff" * 4),
    "scalar with two values": message(array_head("|u1", [2], SCALAR), b"ab"),
    "huge object array": message(b"\x91" + array_head("|O", [2**40], OBJECTS)),
    "tag outside a list": message(msgpack.packb(msgpack.ExtType(TUPLE, b""))),
    "unknown extension": message(msgpack.packb([msgpack.ExtType(12, b"pickle")])),
    "timestamp": message(msgpack.packb(msgpack.Timestamp(1))),
    "list as a key": message(b"\x81\x90\x00"),
    "trailing bytes": dumps(1) + b"\0",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_messages_are_refused_cheaply(name):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError):
            loads(HOSTILE[name])
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
