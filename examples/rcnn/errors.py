"""The error that the command line shows without a traceback."""


class UsageError(ValueError):
    """The user's arguments or files are at fault; the message names the cause and the remedy."""
