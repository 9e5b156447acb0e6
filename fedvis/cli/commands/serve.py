import getpass
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedvis.cli.audit_options import Clean, Known, informed_run
from fedvis.cli.commands.open_ import Tab, ThemeName, asks_for_option, initial_view, open_checked
from fedvis.cli.compiling import begin_if_cache_is_empty
from fedvis.cli.sources import print_mapping, takes_source
from fedvis.cli.terminal import Epoch
from fedvis.cli.views import K, MetricName, Positive, Site, Threshold, Value, View
from fedvis.errors import FedvisError
from fedvis.importers.sources import RunSource


@takes_source
def command(
    source: RunSource | None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default the first free one from 8765; 0 is any.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    root: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder whose runs viewers may open.")
    ] = None,
    epoch: Epoch = None,
    k: K = None,
    threshold: Threshold = None,
    positive: Positive = None,
    value: Value = None,
    site: Site = None,
    metric: MetricName = None,
    tab: Tab = None,
    view: View = None,
    theme: ThemeName = None,
    known: Known = None,
    clean: Clean = None,
) -> None:
    """Serve the window's app to a browser, until Ctrl-C. It needs no display."""
    begin_if_cache_is_empty()
    from fedvis.frontends.web.library import RunLibrary
    from fedvis.frontends.web.server import WebServer

    chosen = initial_view(tab, theme, view, epoch, k, threshold, positive, site, metric, value)
    run = None
    try:
        run = informed_run(open_checked(source), known, clean) if source else None
    except FedvisError as error:
        if not (source and asks_for_option(source, error)):
            raise
        print_mapping([str(error), "The page asks for this as it opens."])
    if run:
        chosen(run)  # A mistake in the options ends the command, before any viewer meets it.
    server = WebServer(RunLibrary(source, run, chosen, root and root.resolve()), host, port)
    terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So temporary runs are removed.
    try:
        with server.running(), suppress(KeyboardInterrupt):
            print(server.url, flush=True)
            if server.address.is_loopback:
                print(f"From another machine, run this there first: {_tunnel(host, server.port)}", flush=True)
            else:
                print_mapping(["This is not encrypted: the network can read the token and the instances."])
            print_mapping(["Whoever has the token can see raw instances. Ctrl-C stops the server."])
            while True:
                time.sleep(3600)
    finally:
        signal.signal(signal.SIGTERM, terminate)


def _tunnel(host: str, port: int) -> str:
    user = ""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = f"{getpass.getuser()}@"
    return f"ssh -N -L {port}:{f'[{host}]' if ':' in host else host}:{port} {user}{socket.gethostname()}"
