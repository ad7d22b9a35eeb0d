"""`python -m towerpack.cli` is the `towerpack` command."""

import sys

from towerpack.cli import main

if __name__ == "__main__":
    sys.exit(main())
