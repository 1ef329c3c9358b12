"""The web server, which listens on the loopback address."""

from __future__ import annotations

import asyncio
import functools
import json
import socket
import weakref
import webbrowser
from collections.abc import Mapping
from pathlib import Path

from bokeh.settings import settings as bokeh_settings
from tornado import httpserver, web

from flowlab.base.errors import InputError
from flowlab.explore.answer import answer
from flowlab.explore.file_page import file_page
from flowlab.explore.page import Page
from flowlab.explore.pages import PAGES
from flowlab.explore.workers import Failure, Pool

_ASSETS = Path(__file__).with_name("assets")
# Any port will do, as through a tunnel. Another name could be one that a foreign site points at this machine.
_LOCAL_NAMES = r"localhost|127\.0\.0\.1|\[::1\]"


class _PageHandler(web.RequestHandler):
    """GET gives a page with its controls, and POST the answer for the values in the address."""

    def initialize(
        self, pages: Mapping[str, Page], pool: Pool, turns: weakref.WeakValueDictionary[str, asyncio.Lock]
    ) -> None:
        self._pages, self._pool, self._turns, self._is_wanted = pages, pool, turns, True

    def _given(self) -> dict[str, str]:
        return {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}

    def get(self, name: str) -> None:
        page = self._pages[name]
        texts, refused = page.held(self._given())
        self.render("page.html", page=page, pages=self._pages, texts=texts, refused=refused)

    async def post(self, name: str) -> None:
        """Lines of JSON: one a second on the progress, and then the answer or an error."""
        # A browser does not let a foreign site send this header.
        if not (tab := self.request.headers.get("X-Tab")):
            raise web.HTTPError(403)
        page = self._pages[name]
        self.set_header("Content-Type", "application/x-ndjson")
        try:
            job = functools.partial(answer, page.view, page.arguments(self._given()))
        except InputError as error:
            return self._send(Failure(error=str(error)))
        # A tab's request waits until its last one has stopped, so a tab never has two processes.
        async with self._turns.setdefault(tab, asyncio.Lock()):
            if self._is_wanted:
                self._send(await self._pool.run(job, page.seconds, lambda: self._is_wanted, self._report))

    def on_connection_close(self) -> None:
        self._is_wanted = False

    def _report(self, is_compiling: bool) -> None:
        self._send({"compiling": is_compiling})

    def _send(self, message: Mapping[str, object]) -> None:
        if self._is_wanted:
            self.write(json.dumps(message) + "\n")
            self.flush()


class _UnknownAddressHandler(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(404)
        self.finish(
            "There is no such page. The companion answers at http://localhost:PORT/, under no other name. "
            "From another machine, forward any port to it with ssh -L."
        )


class _NoFileHandler(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(404)
        self.finish(
            "The companion was started without a file. To see a run, a sweep or a training run here, start "
            "it with flowlab explore FILE."
        )


def application(pages: Mapping[str, Page], first: str) -> web.Application:
    """`first` names the page to which the bare address leads."""
    app = web.Application(
        template_path=_ASSETS, default_handler_class=_UnknownAddressHandler, log_function=lambda _: None
    )
    shared = {"pages": pages, "pool": Pool(), "turns": weakref.WeakValueDictionary()}
    app.add_handlers(
        f"({_LOCAL_NAMES})",
        [
            ("/", web.RedirectHandler, {"url": first, "permanent": False}),
            (f"/({'|'.join(pages)})", _PageHandler, shared),
            ("/file", _NoFileHandler),
            (r"/(companion\.(?:css|js))", web.StaticFileHandler, {"path": _ASSETS}),
            (r"/(bokeh\.min\.js)", web.StaticFileHandler, {"path": bokeh_settings.bokehjs_path() / "js"}),
        ],
    )
    return app


def serve(path: str | None, port: int, opens_browser: bool) -> None:
    """Serve the pages, and one for the file at `path`, until Ctrl-C. Port 0 stands for any that is free."""
    pages = PAGES | ({"file": file_page(path)} if path else {})
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"--port is {port}; expected one that is free ({error.strerror})") from None
    listener.setblocking(False)

    async def run() -> None:
        httpserver.HTTPServer(application(pages, "file" if path else "flows")).add_socket(listener)
        address = f"http://localhost:{listener.getsockname()[1]}/"
        print(f"The companion is at {address} until you press Ctrl-C.", flush=True)
        if opens_browser:
            # A browser in the terminal does not return until it is closed.
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, address)
        await asyncio.Event().wait()

    asyncio.run(run())
