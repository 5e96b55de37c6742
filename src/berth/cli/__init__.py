"""The `berth` command. Each command is a module, which imports what it needs only when it runs."""

import errno
import gc
import io
import os
import sys
from typing import NoReturn

from cyclopts import CycloptsError

from berth.cli.commands import app
from berth.cli.terminal import escaped
from berth.errors import BerthError, InputError


def main() -> None:
    # berth's arrays are small: a pool of BLAS threads would only slow the start and spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Modules and caches are long-lived; by default the collector walks them far too often.
    gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # As with kubectl, whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    if sys.stdout is None:
        _fail(InputError("standard output is closed; to discard it, send it to /dev/null"))
    try:
        try:
            app(exit_on_error=False)
        finally:
            sys.stdout.flush()  # here, where a failure can still be told
    except CycloptsError:  # already printed
        sys.exit(InputError.exit_code)
    except BerthError as error:
        _fail(error)
    except MemoryError:
        _fail(BerthError("out of memory; allow berth more, or give it less input"))
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the interpreter's last flush
        if error.errno == errno.EPIPE:  # `berth ... | head`
            sys.exit(141)
        _fail(BerthError(f"cannot write: {error.strerror}"))
    finally:
        gc.freeze()  # or it walks them once more on the way out


def _fail(error: BerthError) -> NoReturn:
    print("error:", "\n".join(map(escaped, str(error).split("\n"))), file=sys.stderr)
    sys.exit(error.exit_code)
