"""``nearkin serve``."""

import os
import secrets
import signal
import sys
import webbrowser
from contextlib import suppress
from threading import Thread

import click

from nearkin.cli.common import console, options
from nearkin.cli.common.command import Command, examples


@click.command(
    "serve",
    cls=Command,
    epilog=examples("serve", "serve sales.xlsx", "serve sales.nearkin --port 8000 --no-browser"),
)
@click.argument("path", metavar="[TABLE or MODEL]", type=click.Path(exists=True), required=False)
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="8765, or any free one, by default."
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Listen here. By default, only this computer can connect.",
)
@click.option(
    "--allow-host",
    "names",
    multiple=True,
    metavar="NAME",
    help="Accept requests for this name too, such as a proxy's or a container's.",
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@options.threads
def command(
    path: str | None,
    port: int | None,
    host: str,
    names: tuple[str, ...],
    no_browser: bool,
    threads: int | None,
) -> None:
    """Do the whole job in a browser, and serve a prediction API.

    Every request needs the token in the printed address, which is NEARKIN_TOKEN if that is set.
    Uploads, and models that were not downloaded, go when the server stops.
    """
    try:
        from nearkin.server.running import listening
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {error.name}. Run: pip install 'nearkin[serve]'") from error

    token = os.environ.get("NEARKIN_TOKEN", "").strip() or secrets.token_urlsafe(24)
    with listening(token, host, port, names, threads) as server:
        if path:
            server.open(path)
        if server.access.exposed:
            console.say(
                f"Warning: other computers can connect to {host}. Whoever has the token can read "
                "every training row and upload, and nothing is encrypted, the token included. "
                "Put an HTTPS proxy in front, unless you trust the whole network."
            )
        console.say("Serving at this address. Press Ctrl-C to stop.")
        console.put(server.address())
        if not no_browser:
            launch = server.address(server.access.launch_token)
            Thread(target=webbrowser.open, args=[launch], daemon=True).start()
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            # Closing the terminal must delete the uploads too.
            signal.signal(signal.SIGHUP, lambda number, _: sys.exit(128 + number))
        with suppress(KeyboardInterrupt):
            server.run()
