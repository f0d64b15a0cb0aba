"""The HTTP server for one results directory, on the loopback interface."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from typing import NamedTuple

import uvicorn

from gleason.errors import SettingsError
from gleason.viewer.app import build_app
from gleason.viewer.graded_directory import GradedDirectory
from gleason.viewer.session import SessionConfig

_HOST = "127.0.0.1"


class RunningServer(NamedTuple):
    """`url` contains the access token."""

    url: str
    thread: Thread


@contextmanager
def serve_directory(
    directory: Path, port: int = 0, session: SessionConfig | None = None
) -> Iterator[RunningServer]:
    """Serve the viewer from a thread, which also works beside a notebook's event loop.

    Args:
        directory: The results directory.
        port: The port to listen on. 0 selects a free one.
        session: The reader and the mode. Default: the unnamed reader, not blind.

    Raises:
        SettingsError: `directory` holds no results, or `port` cannot be used.
    """
    token, graded = (
        secrets.token_urlsafe(24),
        GradedDirectory(directory, session or SessionConfig()),
    )
    config = uvicorn.Config(
        build_app(graded, token),
        log_config=None,
        access_log=False,
        lifespan="off",
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)
    with _create_listener(port) as listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}/{token}/"
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield RunningServer(url, thread)
        finally:
            server.should_exit = True
            thread.join()
            graded.close()


def _create_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"--port {port} cannot be used ({error}). Choose another port, or omit the option."
        ) from error
