"""`python -m sideeye` is the `sideeye` command."""

import sys

from sideeye.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
