"""Failures that need a line of explanation, not a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class CommandError(Exception):
    """Ends a command with its message and exit status 1."""


@contextmanager
def reporting_bad_input() -> Iterator[None]:
    """Turn the errors that a wrong file or a missing package raises into CommandError. Also a decorator."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, ValueError, ImportError) as error:
        raise CommandError(str(error)) from error
