"""Arguments: a kubeconfig, and a file to create once the machine kinds are served."""

import sys
from pathlib import Path

from berth.errors import BerthError
from berth.runtime import process
from berth.sandbox.machines.provider import serve

if __name__ == "__main__":
    try:
        process.run(serve(Path(sys.argv[1]), None, Path(sys.argv[2]).touch))
    except BerthError as error:
        sys.exit(str(error))
