"""`eigenfold benchmark`."""

import argparse
import json
from pathlib import Path

from eigenfold_plugin.cli.options import positive_int

SUMMARY = "Measure accuracy, geometry or speed, as the documentation reports them."
EXAMPLES = """
  eigenfold benchmark speed protein.pdb
  eigenfold benchmark geometry protein.pdb
  eigenfold benchmark flexibility data --split valid
  eigenfold benchmark folding data --limit 10 --json figures.json"""

_MEASURES = {
    "geometry": "faults in 20 frames from a structure file, or from a sequence",
    "speed": "time and memory on a structure file and its sequence, beside installed peers",
    "flexibility": "RMSF against MD, on a data folder's atlas.npz",
    "sequence-flexibility": "the same from sequence alone",
    "simulations": "agreement with a folder's trajectories, beside the ANM's",
    "modes": "time for 20 ANM modes of a structure file and of its copies, beside ProDy",
    "trajectory": "time and memory of a comparison on a structure file's frames, beside MDAnalysis",
    "seeds": "2 ps of MD from seeds of the shortest chains in a folder of data or of structures",
    "seed-speed": "time for seeds of a structure file, beside PDBFixer",
    "folding": "accuracy and confidence from sequence, on a folder of data or of structures",
    "two-states": "flexibility from sequence, on a data folder's apo/holo and fold-switch pairs",
    "scores": "our TM-score and the rest against published values, on a data folder",
    "atoms": "atoms rebuilt from CA traces, with and without the atom model",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("measure", choices=_MEASURES, help="; ".join(f"{k}: {v}" for k, v in _MEASURES.items()))
    add("input", metavar="INPUT", help="a file or a folder, as the measure needs")
    add(
        "--split",
        choices=("test", "valid"),
        default="test",
        help="choose settings on valid only (default: test)",
    )
    add("--limit", metavar="N", type=positive_int, help="use the first N targets")
    add("-g", "--generator", metavar="NAME", default="eigenfold", help="(default: eigenfold)")
    add("--weights", metavar="DIR", type=Path, help="networks from `eigenfold train`")
    add("--json", metavar="FILE", type=Path, help="also write the figures to this new file")


def run(arguments: argparse.Namespace) -> int:
    from eigenfold_plugin.atomic import write_whole
    from eigenfold_plugin.benchmark import MEASURES
    from eigenfold_plugin.benchmark.folding import PUBLISHED
    from eigenfold_plugin.benchmark.setting import Setting
    from eigenfold_plugin.cli.terminal import no_notices, print_table, progress_bars
    from eigenfold_plugin.errors import InputError

    if arguments.json and arguments.json.exists():
        raise InputError(f"{arguments.json} exists; choose another name")
    with progress_bars() as progress, no_notices():
        setting = Setting(
            input=arguments.input,
            split=arguments.split,
            limit=arguments.limit,
            generator=arguments.generator,
            weights=arguments.weights,
            progress=progress,
        )
        figures = MEASURES[arguments.measure](setting)
    published = {name: f"{PUBLISHED[name]:.2f}" for name in figures if name in PUBLISHED}
    rows = [(name, f"{value:.4g}", published.get(name, "")) for name, value in figures.items()]
    print_table(("Figure", "Value", "EigenFold paper" if published else ""), rows)
    if arguments.json:
        write_whole(arguments.json, json.dumps(figures, indent=2).encode())
    return 0
