"""Writes trace.csv: a made-up week of three teams, who together ask for most of 64 GPUs."""

import csv
import random
from pathlib import Path

WEEK = 7 * 86_400
TEAMS = {
    # The number of jobs, the median hours of one, and its sizes as (pods, GPUs a pod).
    "vision": (260, 1.5, [(1, 1), (1, 1), (1, 2), (1, 4)]),
    "speech": (100, 3, [(1, 2), (1, 4), (1, 8)]),
    "language": (24, 8, [(1, 8), (2, 8), (3, 8)]),
}

chance, jobs = random.Random(1), []
for team, (count, hours, sizes) in TEAMS.items():
    for number in range(count):
        duration = round(3600 * hours * chance.lognormvariate(0, 0.9))
        jobs.append((f"{team}-{number}", team, chance.randrange(WEEK), duration, *chance.choice(sizes)))

with Path(__file__).with_name("trace.csv").open("w", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["name", "queue", "submit", "duration", "pods", "gpus"])
    table.writerows(sorted(jobs, key=lambda job: job[2]))
