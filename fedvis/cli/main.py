"""The `fedvis` program: gathers the commands, and turns errors and Ctrl-C into exit codes.

Python itself prints a traceback for Ctrl-C until `main` has begun, so all that is slow to load waits for it.
"""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from _thread import interrupt_main, start_new_thread
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, NoReturn

from fedvis.errors import FedvisError

if TYPE_CHECKING:
    import typer

_INTERRUPTED = 130


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fedvis {version('fedvis')}")
        sys.exit(0)


def application() -> "typer.Typer":
    import pkgutil

    import typer.core

    from fedvis.cli import commands
    from fedvis.cli.sources import RunCommand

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
        command = import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name.rstrip("_"), cls=RunCommand)(command)
    return app


@contextmanager
def _exiting_at_ctrl_c(then_ignore: bool) -> Iterator[None]:
    """After Ctrl-C the block unwinds and exits with 130, whatever becomes of the `KeyboardInterrupt`.

    Python drops one that lands in a finaliser, and a library that is loading may turn it into another error.
    """
    handler, hooks = signal.getsignal(signal.SIGINT), (sys.excepthook, sys.unraisablehook)
    pressed, ended = False, threading.Event()

    def keep_pressing() -> None:
        while not ended.wait(0.1):
            interrupt_main()

    def interrupt(*_: object) -> None:
        nonlocal pressed
        if not pressed:
            pressed = True
            sys.excepthook, sys.unraisablehook = lambda *_: None, lambda _: None
            start_new_thread(keep_pressing, ())  # A `Thread` takes locks that this one may be holding.
        elif sys.exception():  # The block is cleaning up.
            return
        raise KeyboardInterrupt

    try:
        try:
            if handler is signal.default_int_handler:  # A shell's background job ignores Ctrl-C.
                signal.signal(signal.SIGINT, interrupt)
            yield
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN if then_ignore else handler)
    finally:
        if pressed:
            ended.set()
            sys.excepthook, sys.unraisablehook = hooks
            sys.exit(_INTERRUPTED)


def _exit_now(code: int) -> NoReturn:
    """Python would wait for threads that are in a kernel or the compiler, or unload libraries under them."""
    try:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(code)


def _refuse(message: str) -> NoReturn:
    from fedvis.cli.terminal import printable

    print(printable(message), file=sys.stderr)
    sys.exit(2)


def main(arguments: list[str] | None = None) -> None:
    """With no `arguments` it is the program: it reads the command line, and decides how the process ends."""
    # On leaving, Python would search all that numba and matplotlib have loaded for garbage, which is slow.
    atexit.register(gc.freeze)
    try:
        _run(arguments)
    except SystemExit as stop:
        window_at_work = any(thread.daemon for thread in threading.enumerate())
        if arguments is None and (stop.code == _INTERRUPTED or window_at_work):
            _exit_now(int(stop.code or 0))
        raise


def _run(arguments: list[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot hold every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _exiting_at_ctrl_c(then_ignore=arguments is None):  # The program is left only to clean up.
            from fedvis.cli.compiling import compiling_ahead
            from fedvis.cli.terminal import progress_bars

            with progress_bars(), compiling_ahead() if arguments is None else nullcontext():
                # Typer would expand options' values too; `sources` expands only RUN.
                application()(arguments, prog_name="fedvis", windows_expand_args=False)
    except (FedvisError, OSError) as error:
        _refuse(str(error))
    except MemoryError:
        _refuse("This machine ran out of memory. docs/limits.md says what a run needs.")
    except Exception as error:  # Python would exit with 1, which a CI job takes for a broken rule.
        if os.environ.get("FEDVIS_TRACEBACK"):
            raise
        if isinstance(error, ModuleNotFoundError):  # As after a site's light install.
            _refuse(f"This needs {error.name}, which is not installed. Install fedvis without --no-deps.")
        _refuse(f"fedvis has a fault: {error!r}\nSet FEDVIS_TRACEBACK=1 to see where.")
