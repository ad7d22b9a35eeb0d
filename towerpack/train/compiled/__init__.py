"""The training step as one XLA computation, which can take several steps in a call."""
