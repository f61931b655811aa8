"""What the commands share: how they fail, and how they take an input file."""

from __future__ import annotations

import argparse
import contextlib
import functools
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec

from neml2aot.errors import Error

if TYPE_CHECKING:
    from neml2aot.loading import InputFile

P = ParamSpec("P")


def command(main: Callable[P, int | None]) -> Callable[P, int]:
    """Give the user's faults and Ctrl-C a message and an exit status. Bugs keep their traceback."""

    @functools.wraps(main)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                status = main(*args, **kwargs) or 0
            sys.stdout.flush()
            return status
        except BrokenPipeError:
            # The reader, such as `head`, has left. Keep Python from complaining at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 128 + signal.SIGPIPE  # as a shell reports a death by that signal
        except (Error, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 128 + signal.SIGINT

    return guarded


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """A batch system's SIGTERM, or a closed terminal, must also stop the children and tidy up."""
    with contextlib.ExitStack() as restore:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup has made SIGHUP ignored
                signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def show_progress(done: int, total: int, name: str) -> None:
    print(f"[{done}/{total}] {name}", file=sys.stderr, flush=True)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def add_load_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="PATH",
        help="import your own types from a .py file, package folder or dotted name; repeatable",
    )


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--load`, `--allow-python` and trailing overrides, after the command's own positionals.

    Parse with `parse_intermixed_args`, so that overrides may follow flags.
    """
    add_load_argument(parser)
    parser.add_argument(
        "--allow-python",
        action="store_true",
        help="Python tensors always run code; with this they may also import modules and use files",
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="OVERRIDE",
        help="HIT to put after the file, such as Models/elasticity/coefficients:='1e5 0.3' or n=8",
    )


def open_input(path: str, args: argparse.Namespace, **choices: Any) -> InputFile:
    """Load a file as the arguments of `add_input_arguments` say."""
    from neml2aot.loading import import_extensions, load_input  # imports torch

    import_extensions(args.load)
    return load_input(path, post=args.overrides, allow_python=args.allow_python, **choices)
