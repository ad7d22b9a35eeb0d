"""What augmentors and transforms share: constructor arguments kept as attributes, and shown by repr."""

import inspect
from collections.abc import Mapping
from typing import Any


class Parameterized:
    def _init(self, params: Mapping[str, Any] | None = None) -> None:
        """`self._init(locals())` stores a constructor's arguments as attributes."""
        for name, value in (params or {}).items():
            if name != "self" and not name.startswith("_"):
                setattr(self, name, value)

    def __repr__(self) -> str:
        shown = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name, parameter.default)
            if value is not parameter.default:
                shown.append(f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"
