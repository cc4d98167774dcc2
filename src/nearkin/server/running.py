"""Listen on a port, and serve a workspace until the process is stopped."""

import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlencode

import uvicorn

from nearkin._utils.errors import notify
from nearkin.server.access import Access
from nearkin.server.application import create_app
from nearkin.server.workspace import Workspace

USUAL_PORT = 8765

_MOST_ADDRESS_BYTES = 2**20  # an address holds the choices for every column
_SECONDS_TO_STOP = 3


class LocalServer:
    """A server that is listening, from `listening`. Call `run` to answer requests.

    Attributes
    ----------
    workspace : Workspace
    access : Access
    origin : str
        Such as ``http://127.0.0.1:8765``.
    first_page : str
        The path that the printed address leads to.
    """

    def __init__(self, listener: socket.socket, workspace: Workspace, access: Access) -> None:
        self._listener, self.workspace, self.access = listener, workspace, access
        host, port = listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        self.origin = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.first_page = "/"
        config = uvicorn.Config(
            create_app(workspace, access),
            log_level="warning",
            access_log=False,  # addresses hold the token, and cases' values
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            h11_max_incomplete_event_size=_MOST_ADDRESS_BYTES,
            timeout_graceful_shutdown=_SECONDS_TO_STOP,
        )
        self._server = uvicorn.Server(config)

    def open(self, path: str) -> None:
        """Start with a table or a model. The API answers with that model."""
        workspace = self.workspace
        self.first_page = workspace.open(workspace.add_file(Path(path), Path(path).name))
        workspace.api_model = next(iter(workspace.models.values()), None)
        for notice in workspace.api_model.notices if workspace.api_model else ():
            notify(notice)  # a user of the API alone never sees the model's page

    def address(self, token: str | None = None) -> str:
        """Return the address that signs a browser in, by default with the server's own token."""
        return f"{self.origin}{self.first_page}?{urlencode({'token': token or self.access.token})}"

    def run(self) -> None:
        """Answer requests until `stop` is called, or the process is interrupted."""
        self._server.run([self._listener])

    def stop(self) -> None:
        """Make `run` return."""
        self._server.should_exit = True


@contextmanager
def listening(
    token: str,
    host: str = "127.0.0.1",
    port: int | None = None,
    names: Sequence[str] = (),
    threads: int | None = None,
) -> Iterator[LocalServer]:
    """Yield a server that listens on a port, and afterwards delete all that was uploaded to it.

    Parameters
    ----------
    token : str
    host : str, default="127.0.0.1"
    port : int, optional
        By default `USUAL_PORT`, or any free one if that is taken. 0 is any free one.
    names : sequence of str
        More names by which requests may address the server.
    threads : int, optional
    """
    with _listen(host, port) as listener, tempfile.TemporaryDirectory(prefix="nearkin-") as folder:
        exposed = not ip_address(listener.getsockname()[0]).is_loopback
        own_names = [host, socket.gethostname()] if exposed else [host]
        workspace = Workspace(Path(folder), threads)
        try:
            yield LocalServer(listener, workspace, Access(token, [*own_names, *names], exposed))
        finally:
            workspace.stop()


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None:
            return _listen(host, 0)
        reason = (error.strerror or "").partition(" (")[0]
        raise ValueError(f"Cannot listen on port {port} of {host}: {reason}.") from error
    # Connections inherit this. Without it, a response's body waits for its header to be confirmed.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
