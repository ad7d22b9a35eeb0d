import sys

from examples.dqn.cli import main

sys.exit(main())
