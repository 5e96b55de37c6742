"""The programs that a sandbox or a test runs, installed from conda-forge into the cache on first use."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from berth.errors import BerthError
from berth.sandbox.files import try_lock

CHANNEL = "conda-forge"
INSTALL_SECONDS = 1800

_KUBERNETES = "1.34.3"
_PACKAGES = {
    "etcd": ("etcd", "3.4.16"),
    "etcdctl": ("etcd", "3.4.16"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "kube-apiserver": ("kubernetes-server", _KUBERNETES),
    "kube-controller-manager": ("kubernetes-server", _KUBERNETES),
    "kube-scheduler": ("kubernetes-server", _KUBERNETES),
    "kubectl": ("kubernetes-client", _KUBERNETES),
    "prometheus": ("prometheus", "2.34.0"),
    "rabbitmq-server": ("rabbitmq-server", "4.2.5"),
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "berth"


async def program(name: str) -> Path:
    """The path of `name`, such as kubectl or kube-scheduler. Installs it if need be."""
    package, version = _PACKAGES[name]
    prefix = cache_directory() / f"{package}-{version}"
    complete = prefix / ".complete"
    try:
        if not complete.exists():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
                if not try_lock(lock):
                    print(f"Waiting for another install of {package}...", file=sys.stderr)
                while not try_lock(lock):  # noqa: ASYNC110 (the holder may be another process)
                    await asyncio.sleep(0.1)
                if not complete.exists():
                    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
                    prefix.mkdir()
                    await _install(package, version, prefix)
                    complete.touch()
    except OSError as error:
        raise BerthError(
            f"cannot install {package} in {prefix}: {error}; set XDG_CACHE_HOME to a writable folder"
        ) from None
    return prefix / "bin" / name


async def _install(package: str, version: str, prefix: Path) -> None:
    try:
        import rattler  # slow to import, and needed once
        from rattler import exceptions
    except ModuleNotFoundError:
        raise BerthError(
            "the sandbox needs py-rattler, which the image leaves out; use `pip install`"
        ) from None

    print(f"Installing {package} {version} from {CHANNEL} into {prefix} (once)...", file=sys.stderr)
    client = rattler.Client.default_client(timeout=INSTALL_SECONDS)
    try:
        with tempfile.TemporaryDirectory(dir=prefix, ignore_cleanup_errors=True) as downloads:
            async with asyncio.timeout(INSTALL_SECONDS):
                records = await rattler.solve(
                    [CHANNEL],
                    [f"{package}=={version}"],
                    gateway=rattler.Gateway(cache_dir=Path(downloads), client=client),
                    virtual_packages=rattler.VirtualPackage.detect(),
                )
                await rattler.install(
                    records,
                    prefix,
                    cache_dir=Path(downloads),
                    client=client,
                    show_progress=sys.stderr.isatty(),
                )
    except exceptions.SolverError as error:
        raise BerthError(
            f"the sandbox cannot run on this platform: {CHANNEL} has no {package} {version} for it. "
            f"Use Linux on x86-64 with glibc.\n{error}"
        ) from None
    except (exceptions.GatewayError, exceptions.InstallerError, TimeoutError) as error:
        raise BerthError(
            f"cannot download {package} {version} from {CHANNEL}: {str(error) or 'timed out'}\n"
            "The first use of a sandbox needs the network. Behind a proxy, set HTTPS_PROXY and SSL_CERT_FILE."
        ) from None
