import argparse
import multiprocessing
import sys

from tests.simulate.faults.invariants import check


def failure_of(seed):
    try:
        check(seed)
    except AssertionError as error:
        return str(error)
    return ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10_000)
    options, failures = parser.parse_args(), []
    with multiprocessing.Pool() as pool:
        for done, failure in enumerate(
            pool.imap(failure_of, range(options.seed, options.seed + options.count), 10), 1
        ):
            if failure:
                print(failure.partition("\n")[0] if failures else failure, flush=True)
                failures.append(failure)
            if done % 500 == 0:
                print(f"{done:,} seeds, of which {len(failures):,} failed", file=sys.stderr)
    print(f"{len(failures):,} of {options.count:,} seeds failed.")
    sys.exit(bool(failures))
