"""The `eigenfold` command. Each subcommand imports what it needs only when it runs."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from typing import NoReturn

from eigenfold_plugin import __version__
from eigenfold_plugin._runtime.errors import EigenfoldError
from eigenfold_plugin.cli import (
    benchmark,
    compare,
    fetch,
    modes,
    plugins,
    reweight,
    sample,
    score,
    seeds,
    train,
    transition,
)

_COMMANDS = {
    "sample": sample,
    "transition": transition,
    "modes": modes,
    "compare": compare,
    "reweight": reweight,
    "seeds": seeds,
    "score": score,
    "fetch": fetch,
    "plugins": plugins,
    "train": train,
    "benchmark": benchmark,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"eigenfold: error: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    verbatim = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="eigenfold",
        description="All-atom protein ensembles and normal modes, from a structure or a sequence.",
        epilog="example:\n  eigenfold sample protein.pdb -n 100 -o out",
        formatter_class=verbatim,
    )
    parser.add_argument("--version", action="version", version=f"eigenfold-plugin {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.SUMMARY,
            epilog=f"examples:{module.EXAMPLES}",
            formatter_class=verbatim,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _spare_last_collection() -> None:
    """Unless torch has loaded Triton, which prints a page of leaks for what is not collected."""
    if "triton" not in sys.modules:
        gc.freeze()


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 after an error that the user can put right."""
    arguments = _parser().parse_args(argv)
    if argv is None:  # The process is ours, and searching imports for cycles is slow.
        gc.set_threshold(100_000)
        atexit.register(_spare_last_collection)
    from eigenfold_plugin.cli import terminal

    try:
        with terminal.plain_messages():
            return arguments.run(arguments)
    except (EigenfoldError, OSError, MemoryError) as error:
        terminal.report(error)
        return 2
    except KeyboardInterrupt:
        print("eigenfold: interrupted", file=sys.stderr)
        return 130
