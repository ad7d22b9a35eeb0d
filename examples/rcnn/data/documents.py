"""Text, JSON, XML and YAML files, within limits of size and nesting."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import msgspec
import numpy as np
import yaml

from ..errors import UsageError

MAX_JSON_BYTES = 2_000_000_000
MAX_XML_BYTES = 16_000_000
MAX_LIST_BYTES = 16_000_000
MAX_YAML_BYTES = 1_000_000
MAX_NESTING = 64

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_CHUNK = 1 << 20
_HEAD = 1 << 16
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["']([\w-]+)""")
_DECLARATION = re.compile(r"\A(\s*)<\?xml\s[^>]*>")
_RUN = 1 << 14
_BETWEEN_RECORDS = re.compile(r"\},\s*\{")
_NEXT_MARK = re.compile(r"[^ \t\r\n\ufeff]")


def _read_bytes(path: Path, max_bytes: int, first: int = -1) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file; check the path")
        if (size := path.stat().st_size) > max_bytes:
            raise UsageError(f"{path} has {size:,} bytes, more than the limit of {max_bytes:,}; split it")
        with path.open("rb") as file:
            return file.read(first)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); check its permissions") from None


def read_head(path: Path) -> str:
    """The start of a file, to tell its format by."""
    data = _read_bytes(path, 2**63, _HEAD) if path.is_file() else b""
    return data.decode(json.detect_encoding(data), "replace")


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a file in any UTF encoding, or in the one that its XML declaration names."""
    data = _read_bytes(path, max_bytes)
    encodings: list[str] = [json.detect_encoding(data)]
    if declared := _DECLARED_ENCODING.match(data):
        # Western text is hardly ever valid UTF-8 by chance, so a file that is has a stale declaration: try UTF-8 first.
        # Chinese text can be valid UTF-8 by chance, so other declared encodings are tried before it.
        name = declared[1].decode().lower()
        encodings.insert(1 if name.startswith(("utf", "iso-8859", "latin", "windows-125", "cp125")) else 0, name)
    for encoding in encodings:
        try:
            return data.decode(encoding).lstrip("\ufeff")
        except (UnicodeError, LookupError):
            continue
    raise UsageError(f"{path} is not Unicode text; save it as UTF-8")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The number and the stripped text of each line that is not blank."""
    # Files that were concatenated have byte-order marks inside, and old ones end with Ctrl-Z.
    lines = read_text(path, MAX_LIST_BYTES).replace("\ufeff", "").rstrip("\0\x1a").splitlines()
    return [(place, line.strip()) for place, line in enumerate(lines, 1) if line.strip()]


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so the classes `no` and `007` keep their names."""
    text = read_text(path, MAX_YAML_BYTES).replace("\xa0", " ")  # As in text copied from a web page.
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise UsageError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels; YOLO needs 2")
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise UsageError(f"{path} is not valid YAML ({problem:.300}); mend it there") from None


def read_json(path: Path, **takers: Callable[[int, Any], None]) -> Any:
    """The parsed file. `takers` name top-level lists to stream: `images=take` calls `take(index, item)` for each item.

    Those lists are left empty in the result, so a large file is never in memory whole, as text or parsed.
    """
    encoding = json.detect_encoding(_read_bytes(path, MAX_JSON_BYTES, 4))
    with path.open(encoding=encoding) as file:
        stream = _JsonStream(path, file)
        if stream.peek() != "{":
            document = stream.value()
        else:
            document = {}
            for _ in stream.members("}"):
                stream.expect('"', step=0)
                key = stream.value()
                stream.expect(":")
                if key in takers and stream.peek() == "[":
                    if key in document:
                        raise UsageError(f"{path} has two lists `{key}`; join them")
                    document[key] = []
                    for place, item in enumerate(stream.items()):
                        takers[key](place, item)
                else:
                    document[key] = stream.value()
        if stream.peek():
            stream.fail("Extra data")
    return document


class _JsonStream:
    """Hands the standard decoder one value at a time. Libraries that stream refuse Infinity, which Python writes."""

    def __init__(self, path: Path, file: TextIO):
        self._path, self._file, self._decode = path, file, json.JSONDecoder(strict=False).raw_decode
        self._text, self._place = "", 0
        #: The place in `_text` up to which the fast decoder has been tried. Records before it are decoded one by one.
        self._tried = 0
        #: For messages: how many line breaks came before `_text`, and how many characters since the last of them.
        self._lines = self._columns = 0
        #: How many brackets are open at the end of `_text`, and how many quotation marks the file has up to there.
        self._depth = self._quotes = 0

    def peek(self) -> str:
        """Go to the next character that is no space; "" at the end."""
        while not (found := _NEXT_MARK.search(self._text, self._place)):
            self._place = len(self._text)
            if not self._read_on():
                return ""
        self._place = found.start()
        return found[0]

    def expect(self, marks: str, step: int = 1) -> str:
        if not (mark := self.peek()) or mark not in marks:
            self.fail(f"Expecting {' or '.join(map(repr, marks))}")
        self._place += step
        return mark

    def members(self, closing: str) -> Iterator[None]:
        """Step into a list or object, and stop before each member for the caller to read it."""
        self._place += 1
        if self.peek() == closing:
            self._place += 1
            return
        while True:
            yield
            if self.expect("," + closing) == closing:
                return

    def items(self) -> Iterator[Any]:
        for _ in self.members("]"):
            yield from self._run_of_records() or [self.value()]

    def _run_of_records(self) -> list[Any]:
        """The next several records, from a faster decoder; [] if that fails, and they must be read one by one.

        It fails on what is not strict JSON, and if the `}, {` at which the text is cut is not between two records.
        """
        if self._place > self._tried and (gap := _BETWEEN_RECORDS.search(self._text, self._place + _RUN)):
            self._tried, text = gap.start(), f"[{self._text[self._place : gap.start() + 1]}]"
            with suppress(ValueError, msgspec.DecodeError):
                records, self._place = msgspec.json.decode(text), gap.start() + 1
                return records
        elif self._place > self._tried:
            self._tried = len(self._text)
        return []

    def value(self) -> Any:
        self.peek()
        while True:
            # A number or word near the end of the text may go on in the part that is not read yet.
            sure = len(self._text) - 16
            try:
                value, end = self._decode(self._text, self._place)
            except json.JSONDecodeError as error:
                if (error.pos < sure and not error.msg.startswith("Unterminated")) or not self._read_on():
                    self._place = error.pos
                    self.fail(error.msg)
            except ValueError:
                raise UsageError(f"{self._path} holds a number of thousands of digits; export it again") from None
            else:
                if end < sure or not self._read_on():
                    self._place = end
                    return value

    def fail(self, problem: str) -> NoReturn:
        self._forget()
        raise UsageError(
            f"{self._path} is not valid JSON at line {self._lines + 1}, column {self._columns + 1} ({problem}); "
            "mend it there, or export it again"
        ) from None

    def _forget(self) -> None:
        last_break = self._text.rfind("\n", 0, self._place)
        self._lines += self._text.count("\n", 0, last_break + 1)
        self._columns = self._columns + self._place if last_break < 0 else self._place - last_break - 1
        self._text, self._place, self._tried = self._text[self._place :], 0, 0

    def _read_on(self) -> bool:
        try:
            chunk = self._file.read(max(_CHUNK, 3 * (len(self._text) - self._place)))
            if (len(chunk) - len(chunk.rstrip("\\"))) % 2:  # An escape stays in one piece.
                chunk += self._file.read(1)
        except UnicodeError:
            raise UsageError(f"{self._path} is not Unicode text; save it as UTF-8") from None
        if chunk:
            self._limit_nesting(chunk)
            self._forget()
            self._text += chunk
        return bool(chunk)

    def _limit_nesting(self, chunk: str) -> None:
        """Count the brackets outside strings, at a small part of the cost of parsing."""
        plain = chunk.replace("\\\\", "").replace('\\"', "") if "\\" in chunk else chunk
        marks = np.frombuffer(plain.encode("ascii", "ignore").translate(None, _NOT_STRUCTURE), np.uint8)
        is_quote = marks == ord('"')
        brackets = marks[~is_quote & ((self._quotes + np.cumsum(is_quote)) % 2 == 0)]
        steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if self._depth + np.cumsum(steps).max(initial=0) > MAX_NESTING:
            raise UsageError(f"{self._path} is nested deeper than the limit of {MAX_NESTING} levels; labels need 5")
        self._depth += int(steps.sum())
        self._quotes += int(is_quote.sum())


def read_xml(path: Path) -> Element:
    """The root element, with tags in lower case and without namespaces. Entities are never expanded."""
    # The text is decoded already, and editors leave a stale encoding in the declaration or a blank line above it.
    text = _DECLARATION.sub(r"\1", read_text(path, MAX_XML_BYTES))
    builder = TreeBuilder()
    open_tags: list[str] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        open_tags.append(tag.rpartition(":")[2].lower())
        if len(open_tags) > MAX_NESTING:
            raise UsageError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels; VOC XML needs 5")
        builder.start(open_tags[-1], attributes)

    def refuse_entities(*_: object) -> NoReturn:
        raise UsageError(f"{path} has XML entities, which are not expanded; write them out and remove the <!DOCTYPE>")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(open_tags.pop())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = parser.AttlistDeclHandler = refuse_entities
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        raise UsageError(f"{path} is not valid XML ({error}); mend it there, or export it again") from None
    return builder.close()
