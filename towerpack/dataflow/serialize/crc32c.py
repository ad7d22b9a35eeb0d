"""CRC-32C, the checksum of TFRecord files. The standard library has only CRC-32.

A CRC is linear: it is the XOR of one table entry per byte, chosen by the byte's value and its distance from the end.
So NumPy can look up whole blocks at once, and the blocks' results are then combined in the same way.
"""

from functools import cache

import numpy as np

_POLYNOMIAL = 0x82F63B78
_BLOCK = 256
_ROW_STARTS = np.arange(_BLOCK, dtype=np.uint16) * 256
_BLOCKS_AT_ONCE = 128  # keeps the temporaries in the processor's cache
_LEAST_FOR_NUMPY = 128


@cache
def _byte_table() -> list[int]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (table & 1) * np.uint32(_POLYNOMIAL)
    return table.tolist()


@cache
def _block_table(level: int) -> np.ndarray:
    """(position, value) -> that byte's share of a block's CRC.

    At level 0 a block holds data. Above, it holds the 4-byte CRCs of consecutive blocks of the level below.
    """
    if level == 0:
        rows = [np.array(_byte_table(), dtype="<u4")]
        while len(rows) < _BLOCK:
            rows.append(rows[0][rows[-1] & 0xFF] ^ (rows[-1] >> 8))
        return np.array(rows[::-1], dtype="<u4")
    groups = [np.arange(256, dtype="<u4") << np.array([[0], [8], [16], [24]], dtype="<u4")]
    while len(groups) < _BLOCK // 4:
        groups.append(_skip_block(groups[-1], level - 1))
    return np.concatenate(groups[::-1]).astype("<u4")


def _skip_block(crcs: np.ndarray, level: int) -> np.ndarray:
    """What `crcs` become after one more block of `level` that is all zeros."""
    if level > 0:
        crcs = _skip_block(crcs, level - 1)  # that puts them in the place of the new block's first CRC
    table = _block_table(level)
    return table[0][crcs & 0xFF] ^ table[1][crcs >> 8 & 0xFF] ^ table[2][crcs >> 16 & 0xFF] ^ table[3][crcs >> 24]


def crc32c(data: bytes) -> int:
    if len(data) < _LEAST_FOR_NUMPY:
        table, crc = _byte_table(), 0xFFFFFFFF
        for byte in data:
            crc = table[(crc ^ byte) & 0xFF] ^ (crc >> 8)
        return crc ^ 0xFFFFFFFF
    # Starting from all ones equals inverting the first four bytes. After that, zeros in front change nothing.
    parts: list[bytes | memoryview] = [(int.from_bytes(data[:4]) ^ 0xFFFFFFFF).to_bytes(4), memoryview(data)[4:]]
    size, level = len(data), 0
    while size > 4:
        blocks = np.frombuffer(b"".join([bytes(-size % _BLOCK), *parts]), np.uint8).reshape(-1, _BLOCK)
        shares = _block_table(level).reshape(-1)
        parts = [
            np.bitwise_xor.reduce(shares.take(blocks[i : i + _BLOCKS_AT_ONCE] + _ROW_STARTS, mode="wrap"), 1).tobytes()
            for i in range(0, len(blocks), _BLOCKS_AT_ONCE)
        ]
        size, level = 4 * len(blocks), level + 1
    return int.from_bytes(parts[0], "little") ^ 0xFFFFFFFF
