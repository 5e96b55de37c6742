"""Debian's container programs, and the images. Packages are only unpacked, so no service starts."""

import asyncio
import shutil
from pathlib import Path

from berth.sandbox.programs import program
from tests.real_pods.namespaces import FIRST_ID, run

ROOT = Path(__file__).parents[2]
IMAGE, BUSYBOX = "localhost/berth", "localhost/busybox:1"
_TOOLS = "containerd", "runc", "buildah", "containernetworking-plugins", "iptables", "busybox-static"
_BASE = "python3", "python3-pip", "python-is-python3", "coreutils", "dash", "libstdc++6"
_KUBERNETES = "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"
_AUTHORITIES = Path("/etc/ssl/certs/ca-certificates.crt")
# apt keeps its state apart from the machine's, and runs none of its hooks.
_APT = """
#clear APT::Update;
#clear DPkg;
Dir::State::lists "{own}/lists";
Dir::State::extended_states "{own}/extended_states";
Dir::Cache "{own}";
Dir::Log "{own}";
APT::Sandbox::User "root";
Debug::NoLocking "true";
"""


async def fetch(folder):
    """Fills `tools` and `base`, once."""
    if (folder / "fetched").exists():
        return
    for name in "apt", "tools", "base":
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "apt/lists/partial").mkdir(parents=True)
    (folder / "apt/apt.conf").write_text(_APT.format(own=folder / "apt"))
    apt = "apt-get", "--quiet", "--yes", f"--config-file={folder / 'apt/apt.conf'}"
    await run(*apt, "update")
    # The tools use this machine's libraries. The base image has none but its own.
    for name, wanted in (
        ("tools", ("--reinstall", *_TOOLS)),
        ("base", ("-oDir::State::status=/dev/null", *_BASE)),
    ):
        (archives := folder / "apt" / name).mkdir()
        (archives / "partial").mkdir()
        only_download = "install", "--download-only", "--no-install-recommends"
        await run(*apt, f"-oDir::Cache::archives={archives}", *only_download, *wanted)
        for package in archives.glob("*.deb"):
            await run("dpkg", "--extract", package, folder / name)

    programs = folder / "tools/usr/bin"
    for name in "iptables", "iptables-save", "iptables-restore":
        (programs / name).symlink_to("../sbin/xtables-legacy-multi")
    # The cache is in a home folder, which the namespaces' users may not enter.
    for source in await program("etcd"), *map((await program("kube-apiserver")).with_name, _KUBERNETES):
        await asyncio.to_thread(shutil.copy, source, programs)

    (trusted := folder / "base" / _AUTHORITIES.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(_AUTHORITIES, trusted)
    (folder / "base/tmp").mkdir(exist_ok=True)
    (folder / "base/etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (folder / "base/etc/pip.conf").write_text(f"[global]\ncert = {_AUTHORITIES}\n")
    (folder / "fetched").touch()


def environment(folder):
    tools = folder / "tools"
    libraries = tools / "usr/lib/x86_64-linux-gnu"
    return {
        "PATH": f"{tools}/usr/bin:{tools}/usr/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
        "LD_LIBRARY_PATH": f"{libraries}:{tools}/lib/x86_64-linux-gnu",
        "XTABLES_LIBDIR": str(libraries / "xtables"),
    }


async def build_images(folder, users, version):
    """Gives their archives. berth's is built from the Dockerfile as it stands, on the fetched base."""
    shutil.rmtree(build := folder / "build", ignore_errors=True)
    shutil.copytree(ROOT / "src", build / "source/src")
    for name in "Dockerfile", ".dockerignore", "LICENSE", "README.md", "pyproject.toml", "requirements.txt":
        shutil.copy(ROOT / name, build / "source")
    await run("chown", "--recursive", f"{FIRST_ID}:{FIRST_ID}", build, folder / "base")
    script = Path(__file__).with_name("build.sh").read_text()
    command = users.command(
        "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", script
    )
    images = {"FOLDER": str(folder), "BERTH": f"{IMAGE}:{version}", "BUSYBOX": BUSYBOX}
    await run(*command, env=environment(folder) | images, seconds=1800)
    return [build / "busybox.tar", build / "berth.tar"]
