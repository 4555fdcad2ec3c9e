"""Residue and atom names of Amber, CHARMM, GROMACS and modified residues, as standard ones."""

import gemmi

from eigenfold_plugin.molecule.residues import LETTERS, NAMES

_FORCE_FIELD_NAMES = {
    "ARG": "ARN ARGN",
    "ASN": "ASN1",
    "ASP": "ASH ASPH ASPP AS4",
    "CYS": "CYX CYM CYS1 CYS2 CYSH CYN",
    "GLN": "QLN",
    "GLU": "GLH GLUH GLUP GL4",
    "HIS": "HID HIE HIP HSD HSE HSP HISA HISB HISD HISE HISH HISP HIS1",
    "LYS": "LYN LSN LYSH LYSN",
}
_RESIDUES = {name: name for name in NAMES} | {
    alias: name for name, aliases in _FORCE_FIELD_NAMES.items() for alias in aliases.split()
}
_RESIDUES |= {
    end + alias: name for alias, name in _RESIDUES.items() if len(alias) == 3 for end in "NC"
}
_PARENTS = {"UNK": "ALA", "SEC": "CYS", "PYL": "LYS", "ASX": "ASP", "GLX": "GLU"}

_ATOMS = dict.fromkeys(("OT1", "OC1", "O1", "OCT1"), "O") | dict.fromkeys(
    ("OT2", "OC2", "O2", "OCT2", "OT"), "OXT"
)
_ATOMS_BY_RESIDUE = {("ILE", "CD"): "CD1", ("MET", "SE"): "SD", ("CYS", "SE"): "SG"}


def standard_residue(name: str) -> str | None:
    """The amino acid that `name` means in any protonation state or at a terminus, if any."""
    return _RESIDUES.get(name)


def parent_residue(name: str) -> str | None:
    """The L-amino acid that a modified residue derives from, if that is known."""
    if name in _PARENTS:
        return _PARENTS[name]
    known = gemmi.find_tabulated_residue(name)
    if known is None or not known.is_amino_acid() or known.kind == gemmi.ResidueKind.AAD:
        return None
    letter = known.one_letter_code.upper()
    return NAMES[LETTERS.index(letter)] if letter in LETTERS else None


def standard_atom(residue: str, name: str) -> str:
    """The PDB's name for an atom of a standard residue."""
    return _ATOMS_BY_RESIDUE.get((residue, name)) or _ATOMS.get(name, name)
