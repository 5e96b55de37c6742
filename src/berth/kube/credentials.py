"""Who berth is to an API server. Tokens and certificates rotate, so a source is asked again and again."""

import asyncio
import math
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import msgspec

from berth.api.codec import decode, encode
from berth.api.meta import Model, Time
from berth.errors import InputError
from berth.http.errors import printable
from berth.kube.errors import Unauthorized
from berth.manifests.files import naming, read_file, text_of

FILE_LIMIT = 16 << 20
REREAD_SECONDS = 60.0
EXEC_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_EXEC_OUTPUT_LIMIT = 1 << 20
_EXPIRY_MARGIN_SECONDS = 10.0


@dataclass(frozen=True, repr=False)
class Credential:
    token: str = ""
    certificate: bytes = b""
    key: bytes = b""
    good_for: float = math.inf
    """Seconds until its source should be asked again."""


class CredentialSource(Protocol):
    async def fetch(self) -> Credential:
        """Called at first use, on expiry and after a 401. Raises Unauthorized."""


@dataclass(frozen=True, repr=False)
class Stored:
    """Credentials that are given as they are, or kept in files that someone else renews."""

    token: bytes | Path = b""
    certificate: bytes | Path = b""
    key: bytes | Path = b""

    def read(self) -> Credential:
        """Raises InputError."""
        parts = self.token, self.certificate, self.key
        token, certificate, key = map(_content, parts)
        text = token.decode("utf-8-sig", errors="replace").strip()
        if self.token and not _is_token(text):
            name = self.token if isinstance(self.token, Path) else "token"
            raise InputError(f"{name}: expected a token: one line of ASCII text")
        in_files = any(isinstance(part, Path) for part in parts)
        return Credential(text, certificate, key, REREAD_SECONDS if in_files else math.inf)

    async def fetch(self) -> Credential:
        try:
            return self.read()
        except InputError as error:
            raise Unauthorized(str(error)) from None


class _ExecStatus(Model):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: Time | None = None


class _ExecCredential(Model):
    api_version: str
    status: _ExecStatus


@dataclass(frozen=True)
class ExecPlugin:
    """A program that prints an ExecCredential. It gets no stdin, and shares berth's stderr."""

    api_version: str
    command: str
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cluster: Mapping[str, Any] | None = field(default=None, repr=False)
    install_hint: str = ""
    timeout: float = 60.0

    async def fetch(self) -> Credential:
        output = await self._run()
        try:
            reply = decode(output, _ExecCredential)
        except InputError as error:
            raise self._failure(f"printed a wrong ExecCredential: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._failure("did not print JSON") from None
        if reply.api_version != self.api_version:
            raise self._failure(
                f"speaks {reply.api_version!r}, but exec.apiVersion in the kubeconfig is {self.api_version!r}"
            )
        status = reply.status
        token = status.token.strip()
        if not (_is_token(token) if token else status.client_certificate_data and status.client_key_data):
            raise self._failure("printed neither a token nor a certificate with its key")
        good_for = math.inf
        if status.expiration_timestamp:
            left = status.expiration_timestamp.timestamp() - time.time()
            # The floor keeps a wrong clock from running the plugin for every request.
            good_for = max(left - _EXPIRY_MARGIN_SECONDS, left / 2, 1.0)
        return Credential(
            token, status.client_certificate_data.encode(), status.client_key_data.encode(), good_for
        )

    async def _run(self) -> bytes:
        spec = {"interactive": False} | ({"cluster": self.cluster} if self.cluster else {})
        request = encode({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
        try:
            process = await asyncio.create_subprocess_exec(
                self.command,
                *self.args,
                env={**os.environ, **self.env, "KUBERNETES_EXEC_INFO": request.decode()},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                start_new_session=True,  # so that a wrapper script's children can be ended with it
            )
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise self._failure(f"cannot be run: {cause}. {self.install_hint}".strip()) from None
        assert process.stdout
        output = b""
        finished = False
        try:
            async with asyncio.timeout(self.timeout):
                while chunk := await process.stdout.read(_EXEC_OUTPUT_LIMIT):
                    output += chunk
                    if len(output) > _EXEC_OUTPUT_LIMIT:
                        raise self._failure(f"printed more than {_EXEC_OUTPUT_LIMIT >> 20} MiB")
                await process.wait()
                finished = True
        except TimeoutError:
            fix = "If it waits for a login, run kubectl once first."
            raise self._failure(f"did not finish within {self.timeout:g} s. {fix}") from None
        finally:
            if not finished:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 1)
        if process.returncode:
            raise self._failure(f"failed with exit code {process.returncode}")
        return output

    def _failure(self, problem: str) -> Unauthorized:
        return Unauthorized(f"the kubeconfig's exec plugin {self.command} {problem}")


def _content(part: bytes | Path) -> bytes:
    if isinstance(part, bytes):
        return part
    with naming(f"cannot read {printable(str(part))}"):
        return text_of(read_file(part, FILE_LIMIT), errors="replace").encode()


def _is_token(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()
