"""The answers over HTTP, for this computer alone."""

import errno
import mimetypes
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import iterate_in_threadpool, run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from byhand.errors import ByhandError
from byhand.studio.answers import ANSWERS, JsonLines, answer, failures_named, refusal, request_type
from byhand.studio.guards import LOOPBACK, Guard
from byhand.studio.state import Download, Studio
from byhand.studio.train import UPLOAD_LIMIT
from byhand.ui.web.templates import ASSETS

USUAL_PORT = 7317  # a browser remembers its settings, such as the theme, for each port
REQUEST_LIMIT = 200_000  # bytes
WITHDRAWN = "The request was withdrawn."


class Server:
    """It listens from the moment that it is made, and answers while `run` runs."""

    def __init__(
        self,
        workspace: Path,
        model: str | None = None,
        port: int | None = 0,
        blocks: Sequence[str] = (),
    ) -> None:
        self.socket = _listen(port)
        try:
            self.studio = Studio(workspace, model, blocks)
        except BaseException:
            self.socket.close()
            raise
        token, port = secrets.token_urlsafe(18), self.socket.getsockname()[1]
        self.address = f"http://{LOOPBACK}:{port}/{token}/"
        config = uvicorn.Config(
            Guard(_app(self.studio, token), token, port),
            log_config=None,
            log_level="critical",  # the answers report their own faults
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        self.uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        with self.socket, closing(self.studio.jobs):
            self.uvicorn.run([self.socket])


def _app(studio: Studio, token: str) -> Starlette:
    def page(request: Request) -> FileResponse:
        return FileResponse(ASSETS / "studio/studio.html")

    # Windows takes these from its registry, where they are often wrong.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    assets = Mount("/assets", StaticFiles(directory=ASSETS))
    api = [
        Route(f"/api/{path}", partial(_respond, studio, path), methods=["POST"]) for path in ANSWERS
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=[Route("/", page), assets, *api])])


class TooLargeError(ByhandError):
    pass


async def _respond(studio: Studio, path: str, request: Request) -> Response:
    try:
        with failures_named():
            if request_type(path) is not Path:
                body = b"".join([chunk async for chunk in _chunks(request, REQUEST_LIMIT)])
                return await _answer(studio, path, request, body)
            with studio.workspace.incoming(request.query_params.get("name", "")) as file:
                with file.open("wb") as stream:
                    async for chunk in _chunks(request, UPLOAD_LIMIT):
                        stream.write(chunk)
                return await _answer(studio, path, request, file)
    except ByhandError as error:
        status = 413 if isinstance(error, TooLargeError) else 400
        return Response(refusal(error), status, media_type="application/json")


async def _chunks(request: Request, limit: int) -> AsyncIterator[bytes]:
    """The body, which is refused as soon as it is known to be too long."""
    most = f"{limit / 1e6:g} MB" if limit >= 1e6 else f"{limit / 1e3:g} kB"
    too_large = TooLargeError(
        f"That is more than the {most} that the studio takes here. The command line takes more."
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size = 0
    try:
        async for chunk in request.stream():
            size += len(chunk)
            if size > limit:
                raise too_large
            yield chunk
    except ClientDisconnect as error:
        raise ByhandError(WITHDRAWN) from error


async def _answer(studio: Studio, path: str, request: Request, body: bytes | Path) -> Response:
    if await request.is_disconnected():  # a newer request has taken its place
        raise ByhandError(WITHDRAWN)
    result = await run_in_threadpool(answer, studio, path, body)
    if isinstance(result, bytes):
        return Response(result, media_type="application/json")
    if isinstance(result, Download):
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(result.name)}"}
        return Response(result.content, headers=headers, media_type="application/octet-stream")
    return StreamingResponse(_streamed(result), media_type="application/x-ndjson")


async def _streamed(lines: JsonLines) -> AsyncIterator[bytes]:
    with closing(lines):  # when the page stops listening, the work stops
        async for line in iterate_in_threadpool(lines):
            yield line


def _listen(port: int | None) -> socket.socket:
    if port is None:
        with suppress(ByhandError):
            return _listen(USUAL_PORT)
        return _listen(0)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        raise ByhandError(
            f"Port {port} {'is in use' if busy else 'may not be used'}. Choose another --port, "
            "or leave it out for a free one."
        ) from error
    # Connections inherit this. Without it, a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
