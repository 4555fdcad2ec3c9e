"""`eigenfold benchmark`."""

import argparse
from pathlib import Path

from eigenfold_plugin.benchmark import MEASURES, find_measure
from eigenfold_plugin.cli import options

SUMMARY = "Measure accuracy, geometry or speed, as the documentation reports them."
EXAMPLES = """
  eigenfold benchmark table protein.pdb --limit 2 --jobs anm score
  eigenfold benchmark speed protein.pdb
  eigenfold benchmark geometry protein.pdb
  eigenfold benchmark flexibility data --split valid
  eigenfold benchmark folding data --limit 10 --json figures.json

measures:""" + "".join(f"\n  {name:<21}{summary}" for name, (_, summary) in MEASURES.items())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("measure", metavar="MEASURE", choices=MEASURES, help="one of those listed below")
    add("input", metavar="INPUT", help="a file or a folder, as the measure needs")
    add(
        "--split",
        choices=("test", "valid", "train"),
        default="test",
        help="never choose settings on test (default: test)",
    )
    add("--limit", metavar="N", type=options.positive_int, help="use the first N targets, or sizes")
    add("-g", "--generator", metavar="NAME", default="eigenfold", help="(default: eigenfold)")
    add("--jobs", metavar="JOB", nargs="+", default=(), help="only these jobs of the table")
    options.add_weights(parser)
    options.add_device(parser)
    add("--json", metavar="FILE", type=Path, help="also write the figures to this new file")


def run(arguments: argparse.Namespace) -> int:
    from eigenfold_plugin._runtime.errors import InputError
    from eigenfold_plugin._runtime.safe_writing import write_whole
    from eigenfold_plugin.benchmark.accuracy.folds import PUBLISHED
    from eigenfold_plugin.benchmark.setting import Setting
    from eigenfold_plugin.benchmark.timing import table
    from eigenfold_plugin.cli.terminal import no_notices, print_table, progress_bars
    from eigenfold_plugin.io.tables import json_text

    if arguments.json and arguments.json.exists():
        raise InputError(f"{arguments.json} exists; choose another name")
    if arguments.jobs and arguments.measure != "table":
        raise InputError("--jobs chooses rows of the table; it goes with no other measure")
    with progress_bars() as progress, no_notices():
        setting = Setting(
            input=arguments.input,
            split=arguments.split,
            limit=arguments.limit,
            generator=arguments.generator,
            weights=arguments.weights,
            device=arguments.device,
            progress=progress,
            jobs=arguments.jobs,
        )
        if arguments.measure == "table":
            header, rows = table.HEADER, table.table(setting)
            record: dict = {"columns": header, "rows": rows}
        else:
            record = find_measure(arguments.measure)(setting)
            paper = {name: f"{PUBLISHED[name]:.2f}" for name in record if name in PUBLISHED}
            header = "Figure", "Value", "EigenFold paper" if paper else ""
            rows = [(name, f"{value:.4g}", paper.get(name, "")) for name, value in record.items()]
    print_table(header, rows)
    if arguments.json:
        write_whole(arguments.json, json_text(record).encode())
    return 0
