"""Force fields and water models by name, or from a user's files."""

import dataclasses
import functools
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from openmm import app

from eigenfold_plugin._runtime.errors import InputError, one_line
from eigenfold_plugin.io.adapters.openmm import to_positions
from eigenfold_plugin.molecule.residues import NAMES

type ForceFieldSource = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | app.ForceField

WATER_SITES = {
    **dict.fromkeys(("tip3p", "tip3pfb", "spce", "opc3"), 3),
    **dict.fromkeys(("opc", "tip4pew", "tip4pfb", "tip4p2005"), 4),
    "tip5p": 5,
}


class Family(NamedTuple):
    """A built-in force field: OpenMM's file, and its folder of water models, the default first."""

    solute: str
    folder: str
    waters: tuple[str, ...]


_AMBER_WATERS = ("tip3p", "tip4pew", "opc", "opc3", "spce", "tip3pfb", "tip4pfb")
FAMILIES = {
    "amber14": Family("amber14-all.xml", "amber14", _AMBER_WATERS),
    "amber19": Family("amber19-all.xml", "amber19", tuple(dict.fromkeys(("opc", *_AMBER_WATERS)))),
    "charmm36": Family(
        "charmm36_2024.xml", "charmm36_2024", ("tip3p", "tip4pew", "spce", "tip4p2005", "tip5p")
    ),
}
GLYCAM = "amber14/GLYCAM_06j-1.xml"
_CHARMM_POLYMERS = (*NAMES, *"HSD HSE HSP CYM SEP TPO PTR GUA ADE CYT THY URA".split())
_CHARMM_PATCHES = """NTER GLYP PROP NNEU NGNE ACE CTER CNEU CT2 CT3 ASPP GLUP LSN DISU SP2 THPB TP2
    DEOX 5TER 5PHO 3TER DEO5TER""".split()

type Formula = tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """A loaded force field.

    Attributes
    ----------
    field
        OpenMM's object, which may be shared and is never changed unless it is the user's own.
    family
        The built-in name that was asked for; "charmm36" also for a user's own CHARMM files.
    water
        The built-in water model, if any.
    sources
        The files and the XML texts that `field` was made from. Empty for a user's object.
    """

    field: app.ForceField
    family: str | None
    water: str | None
    sources: tuple[str, ...]

    @property
    def cutoff(self) -> float:
        """The cutoff in explicit solvent for which the force field was made, in nm."""
        return 1.2 if self.family == "charmm36" else 1.0

    @property
    def takes_glycam(self) -> bool:
        """Whether GLYCAM's sugars can be added, which are made to go with ff14SB."""
        return self.family == "amber14" and GLYCAM not in self.sources

    @functools.cached_property
    def water_atoms(self) -> list[tuple[str, app.Element | None]]:
        """The names and elements of O, H and H, and of any further sites of a water."""
        topology = app.Topology()
        residue = topology.addResidue("HOH", topology.addChain())
        oxygen = topology.addAtom("O", app.element.oxygen, residue)
        for name in ("H1", "H2"):
            topology.addBond(oxygen, topology.addAtom(name, app.element.hydrogen, residue))
        if WATER_SITES.get(self.water or "") != 3:
            modeller = app.Modeller(topology, to_positions(np.eye(3)))
            try:
                modeller.addExtraParticles(self.field)
            except ValueError as error:
                raise InputError(
                    "the force field has no water; add a file such as amber14/tip3p.xml"
                ) from error
            topology = modeller.topology
        return [(atom.name, atom.element) for atom in topology.atoms()]

    def extend(self, sources: Sequence[str]) -> "Parameters":
        """Return these parameters with those of more files or XML texts."""
        if not sources:
            return self
        if not self.sources:  # As a template generator would, this adds to the user's own object.
            self.field.loadFile(tuple(map(_as_file, sources)))
            return self
        both = (*self.sources, *dict.fromkeys(sources))
        return dataclasses.replace(self, field=_load(both), sources=both)


def _as_file(source: str) -> str | io.StringIO:
    return io.StringIO(source) if source.startswith("<") else source


def _load(sources: tuple[str, ...]) -> app.ForceField:
    return app.ForceField(*map(_as_file, sources))


_load_built_in = functools.lru_cache(maxsize=4)(_load)


def _as_protein_only(text: bytes) -> str:
    """An Amber file's amino acids and caps, with types that no nucleic acid's file shares."""
    root = ElementTree.fromstring(text)
    for residues in root.iter("Residues"):
        residues[:] = [r for r in residues if {"N", "CH3"} & {atom.get("name") for atom in r}]
    for node in root.iter():
        for key, value in node.items():
            is_type = key.startswith(("type", "class")) or (node.tag, key) == ("Type", "name")
            if is_type and value and not value.startswith("protein-"):
                node.set(key, f"protein-{value}")
    return ElementTree.tostring(root, "unicode")


def _with_phosphates(family: str) -> list[str]:
    """An Amber family's files with phosaa14SB or phosaa19SB, for SEP, TPO and PTR."""
    folder = resources.files("openmmforcefields").joinpath("ffxml", "amber")
    if family == "amber19":
        return [FAMILIES[family].solute, str(folder / "phosaa19SB.xml")]
    # OpenMM's copy of ff14SB lacks the general terms of phosphorus, which phosaa14SB builds on.
    whole = [(folder / name).read_bytes() for name in ("ff14SB.xml", "phosaa14SB.xml")]
    others = [f"amber14/{name}.xml" for name in ("DNA.OL15", "RNA.OL3", "lipid17")]
    return [*map(_as_protein_only, whole), *others]


@functools.lru_cache(maxsize=2)
def _trimmed_charmm(others: frozenset[Formula], lipid: str | None) -> str:
    """C36m with only those of its 635 residues that may be needed.

    Each residue has atom types of its own, and OpenMM takes half a minute to load them all. It also
    tries every combination of patches for each System.
    """
    file = resources.files("openmm.app").joinpath("data", FAMILIES["charmm36"].solute)
    root = ElementTree.fromstring(file.read_bytes())
    types, residues, patches = (
        root.findall(tag)[0] for tag in ("AtomTypes", "Residues", "Patches")
    )
    element = {each.get("name"): each.get("element", "X") for each in types}
    residues[:] = [
        each
        for each in residues
        if each.get("name") in (*_CHARMM_POLYMERS, lipid)
        or heavy_formula(element[atom.get("type")] for atom in each.iter("Atom")) in others
    ]
    patches[:] = [each for each in patches if each.attrib["name"].split("_")[0] in _CHARMM_PATCHES]
    allowed = {each.get("name") for each in patches}
    for residue in residues:
        residue[:] = [
            each
            for each in residue
            if each.tag != "AllowPatch" or each.attrib["name"].split(":")[0] in allowed
        ]
    names = {each.get("name") for each in residues}
    for patch in patches:
        patch[:] = [
            each
            for each in patch
            if each.tag != "ApplyToResidue" or each.attrib["name"].split(":")[-1] in names
        ]
    used = {each.get("type") for part in (residues, patches) for each in part.iter()}
    types[:] = [each for each in types if each.get("name") in used]
    classes = {each.get("class") for each in types} | {""}
    for force in (each for each in root if each.tag.endswith("Force")):
        force[:] = [
            term
            for term in force
            if all(value in classes for key, value in term.items() if key.startswith("class"))
        ]
    return ElementTree.tostring(root, "unicode")


def heavy_formula(elements: Iterable[str]) -> Formula:
    """Return a residue's heavy elements in sorted order."""
    return tuple(sorted(each for each in elements if each not in ("H", "X")))


def source_names(source: ForceFieldSource) -> list[str]:
    """Return the family and the files that `source` names; none for a ForceField."""
    if isinstance(source, app.ForceField):
        return []
    if not isinstance(source, str | os.PathLike | Sequence) or not source:
        raise InputError(f"expected a force field's name, files or a ForceField, got {source!r}")
    names = [source] if isinstance(source, str | os.PathLike) else source
    return [os.path.expanduser(each) for each in map(str, names)]


def _choose_water(family: str, asked: str | None, sites: int | None) -> str:
    known = FAMILIES[family].waters
    if asked is not None and asked not in known:
        raise InputError(f"{family} has no water model {asked!r}; it has {', '.join(known)}")
    fitting = [each for each in ([asked] if asked else known) if sites in (None, WATER_SITES[each])]
    if not fitting:
        raise InputError(
            f"the system to follow has water of {sites} sites, unlike {asked or family}"
        )
    return fitting[0]


def load_parameters(
    source: ForceFieldSource,
    water: str | None = None,
    *,
    sites: int | None = None,
    phosphates: bool = False,
    others: Iterable[Formula] = (),
    lipid: str | None = None,
) -> Parameters:
    """Load a force field. A family's name stands for its solute, its water and its ions.

    Without a `water` model, a family takes the first of its own that has this many `sites`.
    `phosphates` adds the phosphorylated amino acids to an Amber family. Besides its polymers,
    charmm36 keeps the templates of the `lipid`, and those with the formulas of the `others`.
    """
    names = source_names(source)
    families = [name for name in names if name in FAMILIES]
    if len(families) > 1:
        raise InputError(f"{' and '.join(families)} cannot be mixed; choose one")
    family, sources = next(iter(families), None), [each for each in names if each not in FAMILIES]
    if family:
        solute, folder, _ = FAMILIES[family]
        water = _choose_water(family, water, sites)
        is_amber = family != "charmm36"
        own = _with_phosphates(family) if phosphates and is_amber else [solute]
        if not is_amber and not sources:
            own = [_trimmed_charmm(frozenset(others), lipid)]
        sources[:0] = [*own, f"{folder}/{water if is_amber or water != 'tip3p' else 'water'}.xml"]
    elif water:
        raise InputError(
            f"a water model goes with {', '.join(FAMILIES)}; with a force field of your own, "
            "add the water's file to it"
        )
    try:
        load = _load_built_in if names == families else _load
        field = load(tuple(sources)) if names else source
    except Exception as error:  # OpenMM raises a bare Exception for a damaged file.
        raise InputError(
            f"the force field {' '.join(names)} cannot be read: {one_line(error)}"
        ) from error
    assert isinstance(field, app.ForceField)
    terms = {type(each).__name__ for each in field.getGenerators()}
    if {"LennardJonesGenerator", "AmoebaUreyBradleyGenerator"} <= terms:
        family = "charmm36"
    return Parameters(field=field, family=family, water=water, sources=tuple(sources))
