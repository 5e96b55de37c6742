"""Forecast accuracy and the sizing simulation, on `timestamp,value` files with a step of five minutes."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # as the `berth` command does
