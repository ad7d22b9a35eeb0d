"""Text, JSON and XML files, within limits of size and nesting."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from examples.rcnn.errors import UsageError

MAX_JSON_BYTES = 2_000_000_000
MAX_XML_BYTES = 16_000_000
MAX_LIST_BYTES = 16_000_000
MAX_NESTING = 64

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_CHUNK = 1 << 22
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["']([\w-]+)""")
_DECLARATION = re.compile(r"\A(\s*)<\?xml\s[^>]*>")


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a file in any UTF encoding, or in the one that its XML declaration names."""
    try:
        if not path.is_file():
            raise UsageError(f"{path} is not a file; check the path")
        if (size := path.stat().st_size) > max_bytes:
            raise UsageError(f"{path} has {size:,} bytes, more than the limit of {max_bytes:,}; split it")
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); check its permissions") from None
    encodings: list[str] = [json.detect_encoding(data)]
    if declared := _DECLARED_ENCODING.match(data):
        # Western text is hardly ever valid UTF-8 by chance, so there the declaration is stale. Chinese text can be.
        name = declared[1].decode().lower()
        encodings.insert(1 if name.startswith(("utf", "iso-8859", "latin", "windows-125", "cp125")) else 0, name)
    for encoding in encodings:
        try:
            return data.decode(encoding).lstrip("\ufeff")
        except (UnicodeError, LookupError):
            continue
    raise UsageError(f"{path} is not Unicode text; save it as UTF-8")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    text = read_text(path, MAX_JSON_BYTES)
    if _nests_too_deeply(text):
        raise UsageError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels; COCO JSON needs 5")
    try:
        return json.loads(text, object_hook=object_hook, strict=False)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}); "
            "mend it there, or export it again as COCO JSON"
        ) from None
    except ValueError:
        raise UsageError(f"{path} holds a number of thousands of digits; export it again as COCO JSON") from None


def _nests_too_deeply(text: str) -> bool:
    """Count the brackets outside strings, at a small part of the cost of parsing."""
    text = text.replace("\\\\", "").replace('\\"', "")
    depth = quotes = 0
    for start in range(0, len(text), _CHUNK):
        chunk = text[start : start + _CHUNK].encode("ascii", "ignore").translate(None, _NOT_STRUCTURE)
        marks = np.frombuffer(chunk, np.uint8)
        is_quote = marks == ord('"')
        brackets = marks[~is_quote & ((quotes + np.cumsum(is_quote)) % 2 == 0)]
        steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if depth + np.cumsum(steps).max(initial=0) > MAX_NESTING:
            return True
        depth += int(steps.sum())
        quotes += int(is_quote.sum())
    return False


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
