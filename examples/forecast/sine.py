"""Prints a history of demand that follows a sine wave and ends now: CPU in millicores, memory in MiB.

python sine.py > demand.csv
"""

import argparse
import math
import random
import time
from datetime import UTC, datetime

MIB_PER_MILLICORE = 4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--period", type=float, default=3600, help="in seconds (default: an hour)")
parser.add_argument("--step", type=int, default=60, help="in seconds (default: a minute)")
parser.add_argument("--cycles", type=float, default=48)
parser.add_argument("--low", type=float, default=8000, help="millicores")
parser.add_argument("--high", type=float, default=48_000, help="millicores")
parser.add_argument("--noise", type=float, default=0, help="the standard deviation, as a share of the demand")
parser.add_argument("--end", type=int, default=int(time.time()), help="in Unix seconds (default: now)")
flags = parser.parse_args()
if min(flags.period, flags.step, flags.cycles) <= 0:
    parser.error("--period, --step and --cycles must be above 0")

noise, last = random.Random(0), flags.end // flags.step
print("timestamp,cpu,memory")
for row in range(last - round(flags.cycles * flags.period / flags.step) + 1, last + 1):
    seconds = row * flags.step
    share = (1 + math.sin(2 * math.pi * seconds / flags.period)) / 2
    cpu = max((flags.low + share * (flags.high - flags.low)) * noise.gauss(1, flags.noise), 0)
    print(f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S},{cpu:.0f},{cpu * MIB_PER_MILLICORE:.0f}")
