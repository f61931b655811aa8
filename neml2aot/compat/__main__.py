"""`python -m neml2aot.compat script.py`: run a program that imports neml2."""

import argparse
import runpy
import sys
from pathlib import Path

from neml2aot.compat import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m neml2aot.compat",
        description="Run a Python program that was written for NEML2.",
    )
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m")
    parser.add_argument("script", help="the program's file, or with -m its name")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the program")
    args = parser.parse_args()
    if not (args.module or Path(args.script).exists()):
        parser.error(f"there is no file {args.script}")
    install()
    sys.argv = sys.argv[sys.argv.index(args.script, 1) :]
    if args.module:
        runpy.run_module(args.script, run_name="__main__", alter_sys=True)
    else:
        # As python does, the script's own folder takes the place of the working directory.
        sys.path[: not sys.flags.safe_path] = [str(Path(args.script).resolve().parent)]
        runpy.run_path(args.script, run_name="__main__")


if __name__ == "__main__":
    main()
