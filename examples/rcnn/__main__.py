import sys

from examples.rcnn.cli import main

sys.exit(main())
