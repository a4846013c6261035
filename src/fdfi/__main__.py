"""``python -m fdfi``."""

import sys

from fdfi.cli import main

if __name__ == "__main__":
    sys.exit(main())
