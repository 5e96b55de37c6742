"""`SCALE=10` makes a benchmark ten times its usual size. Targets hold only at the usual one."""

import os

SCALE = int(os.environ.get("SCALE", "1"))
