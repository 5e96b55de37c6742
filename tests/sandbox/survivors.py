from contextlib import suppress

import psutil


def alive(processes):
    """Those that still run. A zombie has ended, whether or not anything has reaped it."""
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
