"""The web server's life: its socket, its thread and its temporary folder."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import uvicorn

from ugac.errors import UgacError
from ugac.inference.translator import Translator
from ugac.progress import Display
from ugac.viewer.guard import LOOPBACK, Guard, Keys
from ugac.viewer.library import Library
from ugac.viewer.routes import application
from ugac.viewer.workbench import Workbench

_PATIENCE_SECONDS = 2  # with requests that are under way at the end


@contextmanager
def serving(
    translator: Translator, inputs: Sequence[Path], port: int, display: Display
) -> Iterator[Keys]:
    """Serve the page from a thread, which leaves a notebook's own event loop alone."""
    with (
        _listening(port) as listener,
        TemporaryDirectory(prefix="ugac-view-", ignore_cleanup_errors=True) as folder,
    ):
        library = Library(Path(folder, "dropped"), display)
        library.add(inputs)
        keys = Keys(listener.getsockname()[1])
        app = Guard(application(library, Workbench(translator, Path(folder)), keys.token), keys)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_PATIENCE_SECONDS,
        )
        server = uvicorn.Server(config)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield keys
        finally:
            server.should_exit = True
            thread.join(2 * _PATIENCE_SECONDS)


def _listening(port: int) -> socket.socket:
    if port not in range(2**16):
        raise UgacError(f"port cannot be {port}. Give a number up to 65535, or 0 for any free one.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise UgacError(f"port {port}: cannot be used ({cause}). Choose another --port.") from error
