"""How a child process ended, in words."""

import signal


def describe_exit(code: int) -> str:
    """`code` is negative for a signal, as subprocess gives it."""
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    hint = ", which is often the system running out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by {name}{hint}"
