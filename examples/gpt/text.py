"""From a text file to batches of tokens, and from a model back to text."""

from collections.abc import Callable, Sequence

import numpy as np

import towerpack as tp
from towerpack.utils.fs import read_text

MOST_BYTES = 2**30  # the whole text is held in memory
_MOST_HELD_OUT = 100_000  # tokens, so that validation stays quick


class Tokenizer:
    """The preset's tokenizer. Without a preset the tokens are the bytes of UTF-8, which suit any language."""

    def __init__(self, preset: str):
        self._own = None
        if preset:
            import keras_hub

            self._own = keras_hub.models.GPT2Tokenizer.from_preset(preset)

    def encode(self, text: str) -> np.ndarray:
        if self._own is None:
            return np.frombuffer(text.encode(), np.uint8)
        return np.asarray(self._own.tokenize(text), np.int32)

    def decode(self, tokens: Sequence[int]) -> str:
        return bytes(tokens).decode(errors="replace") if self._own is None else str(self._own.detokenize(list(tokens)))


def read_tokens(path: str, tokenizer: Tokenizer, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The tokens to train on, and those held out: the last tenth of the text, or less if the text is long."""
    tokens = tokenizer.encode("\n".join(read_text(path, max_bytes=MOST_BYTES).splitlines()))
    if len(tokens) < 10 * (length + 1):
        raise ValueError(f"{path} has {len(tokens):,} tokens, but --length {length} needs {10 * (length + 1):,}")
    held_out = min(len(tokens) // 10, max(_MOST_HELD_OUT, length + 1))
    return tokens[:-held_out], tokens[-held_out:]


def windows(tokens: np.ndarray, length: int, batch: int, training: bool) -> tp.DataFlow:
    """Batches of [tokens, the token that follows each]. In training, each pass cuts the text in other places."""

    def cut(start: int) -> list[np.ndarray]:
        if training:
            start = min(start + tp.item_rng().randint(length), len(tokens) - length - 1)
        window = tokens[start : start + length + 1].astype(np.int32)
        return [window[:-1], window[1:]]

    starts = tp.DataFromList(range(0, len(tokens) - length, length), shuffle=training)
    if training:
        return tp.BatchData(tp.RepeatedData(tp.MapData(starts, cut), -1), batch)
    return tp.BatchData(tp.MapData(starts, cut), batch, remainder=True)


def generate(
    predict: Callable[[np.ndarray], Sequence[np.ndarray]],
    prompt: np.ndarray,
    length: int,
    count: int,
    temperature: float = 0.8,
    seed: int | None = None,
) -> list[int]:
    """`prompt` followed by `count` new tokens. `predict` maps the last `length` tokens to the next one's logits."""
    tokens, rng = prompt.tolist(), np.random.default_rng(seed)
    for _ in range(count):
        logits = predict(np.array([tokens[-length:]], np.int32))[0][0]
        tokens.append(int(np.argmax(logits + temperature * rng.gumbel(size=logits.shape))))  # a draw from the softmax
    return tokens
