"""What is checked before a request reaches any route."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from yarl import URL

from berth.errors import BerthError
from berth.http.addresses import is_loopback
from berth.web.context import Context, RefusedError

MAX_BODY_BYTES = 16 << 20
_DATA_PATHS = ("/api", "/mcp", "/addonplacementscores", "/openapi.json")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


class Guard:
    def __init__(self, app: ASGIApp, context: Context) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            await self._check(Request(scope))
        except BerthError as error:
            await answer_for(error)(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)

    async def _check(self, request: Request) -> None:
        headers, is_page = (
            request.headers,
            request.method in ("GET", "HEAD") and not request.scope["path"].startswith(_DATA_PATHS),
        )
        host = headers.get("host", "").lower()
        # Another site can point a name of its own at 127.0.0.1, and would then be this page's origin.
        if not self._context.needs_token and not _names_loopback(host):
            raise RefusedError(421, "this server answers only as localhost or 127.0.0.1")
        is_foreign = headers.get("origin", f"//{host}").lower().partition("//")[2] != host
        if is_foreign or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_page):
            raise RefusedError(403, "another site's page may not use this server")
        if not is_page:
            await self._context.check(request)
        if "transfer-encoding" in headers:
            raise RefusedError(411, "send the body with a Content-Length")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise RefusedError(413, f"a request may have at most {MAX_BODY_BYTES >> 20} MiB")


def answer_for(error: BerthError, status: int = 502) -> JSONResponse:
    status = error.status if isinstance(error, RefusedError) else status
    return JSONResponse(
        {"detail": str(error)}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None
    )


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(URL(f"http://{host}"))
    except ValueError:
        return False
