"""Synchronous data parallelism over processes and machines."""
