"""What the fork server imports for its children."""

import gc

import towerpack.train  # noqa: F401

gc.freeze()  # or each child would copy all this memory to collect it
