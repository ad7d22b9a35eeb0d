"""ResumeError has a module of its own, so that a command can catch it without loading TensorFlow."""


class ResumeError(RuntimeError):
    """A run cannot continue in its folder: every checkpoint is damaged, or a later towerpack wrote the newest."""
