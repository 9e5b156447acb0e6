"""The `fedvis` program: gathers the commands and turns errors into exit codes."""

import atexit
import gc
import io
import os
import pkgutil
import sys
from _thread import interrupt_main
from importlib import import_module
from threading import Timer
from typing import Annotated

import typer
import typer.core

from fedvis.cli import commands
from fedvis.cli.terminal import printable, progress_bars
from fedvis.errors import FedvisError


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedvis {version('fedvis')}")
        raise typer.Exit


def application() -> typer.Typer:
    typer.core.HAS_RICH = False  # Typer 0.20 would escape the brackets of plain help for Rich.
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )

    @app.callback()
    def fedvis(
        _: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
    ) -> None:
        """See inside federated learning: instance, party and epoch together. Start with: fedvis open"""

    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name.rstrip("_"))(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def _unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a callback from C, as numba's are. So press it again."""
    if event.exc_type is KeyboardInterrupt:
        Timer(0.02, interrupt_main).start()
    else:
        sys.__unraisablehook__(event)


def main(arguments: list[str] | None = None) -> None:
    # On leaving, Python would search all that numba and matplotlib have loaded for garbage, which is slow.
    atexit.register(gc.freeze)
    sys.unraisablehook = _unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with progress_bars():
            application()(arguments, prog_name="fedvis")
    except (FedvisError, OSError) as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:  # while the commands load; later, Typer does the same
        sys.exit(130)
    except MemoryError:
        print("This machine ran out of memory. docs/limits.md says what a run needs.", file=sys.stderr)
        sys.exit(2)
    except Exception as error:  # Python would exit with 1, which a CI job takes for a broken rule.
        if os.environ.get("FEDVIS_TRACEBACK"):
            raise
        print(f"fedvis has a fault: {error!r}\nSet FEDVIS_TRACEBACK=1 to see where.", file=sys.stderr)
        sys.exit(2)
