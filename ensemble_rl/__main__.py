"""`python -m ensemble_rl` is the `ensemble-rl` command."""

import sys

from ensemble_rl.cli import main

if __name__ == "__main__":
    sys.exit(main())
