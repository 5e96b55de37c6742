"""Arguments: a kubeconfig, and a file to create once the kubelets are watching."""

import sys
from pathlib import Path

from berth.errors import BerthError
from berth.kube.client import Client
from berth.kube.kubeconfig import load_connection
from berth.runtime import process
from berth.sandbox.kubelet.simulator import Kubelets


async def main(kubeconfig: Path, ready: Path) -> None:
    async with Client(load_connection(kubeconfig)) as client:
        await Kubelets(client).run(on_ready=ready.touch)


if __name__ == "__main__":
    try:
        process.run(main(Path(sys.argv[1]), Path(sys.argv[2])))
    except BerthError as error:
        sys.exit(str(error))
