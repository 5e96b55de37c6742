"""Installing berth's chart in a cluster that joins, with the user's own helm."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from berth.errors import BerthError, InputError
from berth.registration.join import Membership

NAME = NAMESPACE = "berth"
_WAIT_SECONDS = 600


@dataclass(frozen=True)
class Release:
    chart: str
    value_files: tuple[Path, ...] = ()
    values: tuple[str, ...] = ()

    def check(self, membership: Membership) -> None:
        """Finds a wrong chart or value before the join writes anything."""
        done = self._helm(membership, "template", capture=True)
        if done.returncode:
            raise InputError(f"--chart: {done.stderr.strip().removeprefix('Error: ')}")

    def install(self, membership: Membership, kubeconfig: Path | None, context: str | None) -> None:
        """Values that an earlier release was given stay."""
        flags = [
            "--install",
            "--create-namespace",
            "--reset-then-reuse-values",
            "--wait",
            f"--timeout={_WAIT_SECONDS}s",
        ]
        flags += [f"--kubeconfig={kubeconfig}"] * bool(kubeconfig) + [f"--kube-context={context}"] * bool(
            context
        )
        if self._helm(membership, "upgrade", *flags).returncode:
            raise BerthError(
                f"{membership.name} has joined, but helm failed. Mend the cause, and run the command again"
            )

    def _helm(
        self, membership: Membership, *arguments: str, capture: bool = False
    ) -> subprocess.CompletedProcess[str]:
        if not (helm := shutil.which("helm")):
            raise InputError("--chart needs helm 3.14 or later on the PATH")
        command = [
            helm,
            *arguments,
            f"--namespace={NAMESPACE}",
            *(f"--values={each}" for each in self.value_files),
            *(f"--set={each}" for each in self.values),
            f"--set-string=agent.namespace={membership.namespace}",
            f"--set-string=agent.hub.addonName={membership.addon}",
            "--",
            NAME,
            self.chart,
        ]
        try:  # A hook and the pods may each take the whole wait.
            return subprocess.run(command, capture_output=capture, text=True, timeout=3 * _WAIT_SECONDS)
        except subprocess.TimeoutExpired:
            raise BerthError(f"helm did not end; see `helm status {NAME} --namespace {NAMESPACE}`") from None
