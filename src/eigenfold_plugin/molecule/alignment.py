"""Matching a structure's residues to a sequence."""

import re

import gemmi
import numpy as np

from eigenfold_plugin.molecule.topology import Molecule


def trace_on_sequence(molecule: Molecule, sequence: str) -> np.ndarray:
    """The structure's CA for each letter of `sequence`, (letters, 3); NaN where it has none."""
    pieces, scoring = molecule.topology.sequences, gemmi.AlignmentScoring()
    # A gap opens for free at the ends and where the structure's chain is broken.
    opening = [cost for piece in pieces for cost in (0, *[scoring.gapo] * (len(piece) - 1))]
    alignment = gemmi.align_string_sequences(
        list(sequence), list("".join(pieces)), [*opening, 0], scoring
    )
    steps = "".join(
        step * int(count) for count, step in re.findall(r"(\d+)(\D)", alignment.cigar_str())
    )
    kinds = np.array(list(steps))
    trace = np.full((len(sequence), 3), np.nan)
    trace[kinds[kinds != "D"] == "M"] = molecule.trace[kinds[kinds != "I"] == "M"]
    return trace
