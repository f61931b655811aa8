"""`python -m neml2aot COMMAND`, the same as the `neml2-COMMAND` scripts."""

import argparse
import importlib
import sys

_COMMANDS = "compile", "link", "run", "fit", "inspect", "syntax", "neuron"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m neml2aot",
        usage=f"%(prog)s {{{','.join(_COMMANDS)}}} [--help] ...",
        description="Compile, run and inspect NEML2 material models.",
    )
    parser.add_argument("command", choices=_COMMANDS)
    name = parser.parse_args(sys.argv[1:2]).command
    return importlib.import_module(f"neml2aot.cli.{name}").main(sys.argv[2:])


if __name__ == "__main__":
    sys.exit(main())
