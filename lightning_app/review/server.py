"""The local web server of `imagetaxa review`. It answers only the page that it serves."""

import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from threading import Lock, Timer
from typing import Annotated, Any

import uvicorn
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from lightning_app.data.images import UnreadableImageError
from lightning_app.errors import InputError
from lightning_app.outputs.report.html import to_json
from lightning_app.redaction import redact
from lightning_app.results.decisions import Decision
from lightning_app.review.served_run import ServedRun

_IDLE_SECONDS = 5  # from the latest decision until the run's tables are rewritten
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(run: ServedRun, listener: socket.socket, on_start: Callable[[str, str], object]) -> None:
    """Serve a run on a listening socket until it is interrupted.

    `on_start` gets its address, and one that leads there only once. That one is for starting a
    browser, whose command line other users of the machine can read.
    """
    host, token = "{}:{}".format(*listener.getsockname()), secrets.token_urlsafe(24)
    unused = [single_use := secrets.token_urlsafe(24)]
    addresses = f"http://{host}/{token}/", f"http://{host}/{single_use}/"
    app = _create_app(run, token, lambda: on_start(*addresses))

    # The token is in the path. A cookie would also be sent to every other port of this machine.
    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        given, origin = request.scope["raw_path"][1:].partition(b"/")[0], f"http://{host}"
        is_local = request.headers.get("host") == host
        is_own_page = request.headers.get("origin", origin) == origin
        if secrets.compare_digest(given, token.encode()) and is_local and is_own_page:
            response = await answer(request)
        elif unused and secrets.compare_digest(given, single_use.encode()) and is_local:
            unused.clear()
            response = RedirectResponse(f"/{token}/")
        else:
            response = PlainTextResponse("Open the address that `imagetaxa review` printed.", 403)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    config = uvicorn.Config(app, log_config=None, access_log=False, proxy_headers=False, ws="none")
    uvicorn.Server(config).run([listener])


def _create_app(run: ServedRun, token: str, on_start: Callable[[], object]) -> FastAPI:
    """Return the routes that the page calls. FastAPI runs each call in a thread."""
    timers: list[Timer] = []  # Each will rewrite the tables, unless another decision comes first.
    searching = Lock()  # The first search loads the model.

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        on_start()
        yield
        cancel_updates()
        run.update_files()

    def cancel_updates() -> None:
        while timers:
            timers.pop().cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None)

    @app.exception_handler(InputError)
    @app.exception_handler(UnreadableImageError)
    @app.exception_handler(OSError)
    def explain(_: Request, error: Exception) -> Response:
        message = redact(str(error)).encode(errors="backslashreplace")
        return PlainTextResponse(message, 500 if isinstance(error, OSError) else 400)

    @app.get(f"/{token}/")
    def page() -> Response:
        html, policy = run.page()
        policy += "; frame-ancestors 'none'"
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.get(f"/{token}/image/{{picture}}")
    def image(picture: str, side: Annotated[int | None, Query(gt=0)] = None) -> Response:
        if not (jpeg := run.jpeg(picture, side)):
            return PlainTextResponse("The run has no such image, or its file has changed.", 404)
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    @app.post(f"/{token}/decisions")
    def decide(decisions: list[Decision]) -> Response:
        followed = run.decide(decisions)
        cancel_updates()
        timers.append(timer := Timer(_IDLE_SECONDS, run.update_files))
        timer.start()
        return _json({"followed": followed})

    @app.post(f"/{token}/question")
    def question(skipped: list[str], is_check: bool = False, draw: int = 0) -> Response:
        return _json(run.question(is_check, draw, skipped))

    @app.post(f"/{token}/search")
    def search(text: Annotated[str, Body()]) -> Response:
        with searching:
            return _json(run.search(text))

    return app


def _json(value: Any) -> Response:
    return Response(to_json(value), media_type="application/json")
