"""The entry point: finds the commands, and turns a user's mistake into one sentence."""

import atexit
import gc
import importlib
import io
import logging
import pkgutil
import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from ..common.errors import InputError, PenultError
from . import commands
from .interrupts import stopping_quietly, watch_for_interrupts
from .output import note


class _NoteHandler(logging.Handler):
    """Looks standard error up each time, since a progress bar replaces it to keep notes above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuses a repeated option that takes one value, of which Click would keep only the last."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                raise InputError(f"{option.opts[0]} takes one value, not {count}: run the command once for each.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with stopping_quietly():  # before Typer sees the interrupt
            return super().invoke(ctx)


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """A section for each folder of commands, under its docstring."""
        for folder in commands.FOLDERS:
            package = importlib.import_module(f"{commands.__name__}.{folder}")
            names = [module.name.rstrip("_") for module in pkgutil.iter_modules(package.__path__)]
            with formatter.section(str(package.__doc__).rstrip(".")):
                formatter.write_dl([(name.ljust(10), self.commands[name].short_help) for name in names])


def build_app(only: str | None = None) -> typer.Typer:
    """The application, with every command or, to start faster, `only` the one that is asked for."""
    app = typer.Typer(
        cls=_Commands, add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
    )
    app.callback()(_options)
    found = pkgutil.walk_packages(commands.__path__, f"{commands.__name__}.")
    # A module named like a keyword ends in an underscore.
    modules = {each.name.rpartition(".")[2].rstrip("_"): each.name for each in found if not each.ispkg}
    for name in [only] if only in modules else sorted(modules):
        command = importlib.import_module(modules[name]).command
        first_line = command.__doc__.partition("\n")[0]  # or else the help cuts it short
        app.command(name, cls=_Command, short_help=first_line)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"penult {version('penult')}")
        raise typer.Exit


def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Print the version and exit."),
) -> None:
    """Find which checkpoint to keep, which samples are at fault, and how a network's representation changed.

    A run stores a network's activations at each step (checkpoint) of a training, on fixed sets of samples called
    probes, with series such as the loss. Make one with replay or import, or start with `penult demo`.
    """


def main(arguments: list[str] | None = None) -> None:
    """Run the process's own command line, or else `arguments`."""
    if arguments is None:
        arguments = sys.argv[1:]
        if "--help" not in arguments:
            watch_for_interrupts()
    atexit.register(gc.freeze)  # the last search for garbage would be a sixth of a short command's time
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names may be in any script, which the encoding of a pipe on Windows cannot hold.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    notes = logging.getLogger("penult")
    handler = _NoteHandler()
    notes.addHandler(handler)
    notes.setLevel(logging.INFO)
    notes.propagate = False  # some frameworks add a handler to the root logger, which would repeat each note
    try:
        with stopping_quietly():
            build_app(arguments[0] if arguments else None)(arguments, prog_name="penult")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        _fail("This command needs PyTorch: install Penult with its torch extra, or run `pip install torch`.")
    except (PenultError, OSError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory for this: use fewer rows, or a larger machine.")
    finally:
        notes.removeHandler(handler)
        notes.propagate = True


def _fail(message: str) -> None:
    note(f"Error: {message}")
    raise SystemExit(1)
