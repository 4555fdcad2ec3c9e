"""`eigenfold modes`."""

import argparse

from eigenfold_plugin.cli import options

SUMMARY = "Find a structure's normal modes, and what follows from them."
EXAMPLES = """
  eigenfold modes protein.pdb -o modes
  eigenfold modes open.pdb --overlap closed.pdb --animate 1 2 -o modes
  eigenfold modes md.tpr --trajectory md.xtc --frame -1 --model gnm"""


def _count(text: str) -> int | None:
    return None if text == "all" else options.positive_int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="a structure file or a run folder")
    options.add_output(parser, required=False)
    add(
        "-m",
        "--model",
        metavar="NAME",
        default="anm",
        help="anm (default), gnm, learned, chain or a plugin's",
    )
    add("-n", "--n-modes", metavar="N", type=_count, default=20, help="or all (default: 20)")
    add(
        "--cutoff",
        metavar="Å",
        type=options.positive_float,
        help="(default: 15 for anm, 7.3 for gnm)",
    )
    add("--overlap", metavar="FILE", help="a second structure, to measure each mode against")
    add(
        "--animate",
        metavar="K",
        type=options.positive_int,
        nargs="+",
        default=(),
        help="write these modes, from 1, as all-atom films",
    )
    add(
        "--rmsd",
        metavar="Å",
        type=options.positive_float,
        help="how far a film swings (default: 2)",
    )
    options.add_weights(parser)
    options.add_reading(parser)


def run(arguments: argparse.Namespace) -> int:
    from eigenfold_plugin._runtime.errors import InputError
    from eigenfold_plugin.cli.terminal import print_table, say
    from eigenfold_plugin.modes import modes_report as report
    from eigenfold_plugin.modes.normal_modes import find_modes
    from eigenfold_plugin.prepare import sources

    if arguments.animate and not arguments.output:
        raise InputError("--animate needs a folder to write to, with -o")
    if arguments.rmsd and not arguments.animate:
        raise InputError("--rmsd is the swing of an animation; add --animate")
    swing = {"rmsd": arguments.rmsd} if arguments.rmsd else {}
    molecule = sources.read(arguments.input, **options.reading(arguments))
    other = sources.read(arguments.overlap) if arguments.overlap else None
    inputs = (*molecule.inputs, *(other.inputs if other else ()))
    with options.claim_output(arguments, report.FILES, inputs):
        modes = find_modes(
            molecule,
            arguments.model,
            arguments.n_modes,
            arguments.cutoff,
            arguments.weights,
            once=True,
        )
        overlap = modes.overlap(other) if other else None
        if arguments.output:
            films = {mode: modes.animate(mode - 1, **swing) for mode in arguments.animate}
            report.write_modes(
                modes,
                arguments.output,
                overwrite=arguments.overwrite,
                overlap=overlap,
                animations=films,
            )
    print_table(*report.rows(modes, overlap))
    if arguments.output:
        say(f"Wrote {len(modes):,} modes and a report; open {arguments.output / 'modes.html'}")
    return 0
