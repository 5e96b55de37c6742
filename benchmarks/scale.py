"""`SCALE=10` makes each benchmark ten times its usual size. Targets hold only at the usual one."""

import os

SCALE = int(os.environ.get("SCALE", "1"))
