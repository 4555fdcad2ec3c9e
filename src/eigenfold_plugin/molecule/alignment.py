"""Matching a structure's residues to a sequence."""

import re

import gemmi
import numpy as np

from eigenfold_plugin.errors import InputError
from eigenfold_plugin.molecule.topology import Topology

_LEAST_IDENTITY = 0.5


def trace_on_sequence(
    topology: Topology, trace: np.ndarray, sequence: str, name: str
) -> np.ndarray:
    """The structure's CA for each letter of `sequence`, (letters, 3); NaN where it has none."""
    scoring = gemmi.AlignmentScoring("b")  # BLOSUM62
    # A gap opens for free at the ends and where the structure's chain is broken.
    opening = np.where(np.diff(topology.tokens.piece, prepend=-1, append=-1), 0, scoring.gapo)
    names = gemmi.expand_one_letter_sequence(sequence, gemmi.ResidueKind.AA)
    alignment = gemmi.align_string_sequences(
        names, topology.tokens.name.tolist(), opening.tolist(), scoring
    )
    if alignment.match_count < _LEAST_IDENTITY * min(len(sequence), len(trace)):
        raise InputError(f"{name} are different proteins: under half of their residues match")
    runs = re.findall(r"(\d+)(\D)", alignment.cigar_str())
    steps = np.repeat([step for _, step in runs], [int(count) for count, _ in runs])
    matched = np.full((len(sequence), 3), np.nan)
    matched[steps[steps != "D"] == "M"] = trace[steps[steps != "I"] == "M"]
    return matched
