"""OpenMM parameters for a small molecule, from OpenFF's Sage or from GAFF, with NAGL charges."""

import contextlib
import hashlib
import importlib.util
import logging
import shutil
import warnings
from xml.etree import ElementTree

from eigenfold_plugin._runtime.cache import cache_folder
from eigenfold_plugin._runtime.errors import InputError, one_line
from eigenfold_plugin._runtime.safe_writing import write_whole

FORCE_FIELDS = {"openff": "openff-2.2.1", "gaff": "gaff-2.11"}
CHARGE_MODEL = "openff-gnn-am1bcc-1.0.0.pt"
INSTALL = (
    "micromamba create -n eigenfold -c conda-forge python=3.13 pip openff-toolkit openff-nagl "
    "openff-nagl-models openmmforcefields pytorch-cpu"
)


class NoToolkit(Exception):
    """The OpenFF toolkit is needed and is not installed."""


def has_toolkit() -> bool:
    """Tell whether the OpenFF toolkit and NAGL are installed."""
    return all(map(importlib.util.find_spec, ("openff", "openff.toolkit", "openff.nagl")))


def _generate(smiles: str, force_field: str) -> str:
    logging.getLogger("openff").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        from openff.toolkit import Molecule
        from openff.toolkit.utils.nagl_wrapper import NAGLToolkitWrapper
        from openmmforcefields import generators

        is_gaff = force_field.startswith("gaff")
        kind = generators.GAFFTemplateGenerator if is_gaff else generators.SMIRNOFFTemplateGenerator
        molecule = Molecule.from_smiles(smiles, allow_undefined_stereo=True)
        molecule.assign_partial_charges(CHARGE_MODEL, toolkit_registry=NAGLToolkitWrapper())
        return kind(forcefield=force_field).generate_residue_template(molecule)


def parameterise(name: str, smiles: str, force_field: str) -> tuple[str, str]:
    """Return the name of a template for the ligand `name`, and the XML text that defines it.

    The result is cached, and a cached one needs no toolkit. Raises NoToolkit.
    """
    key = hashlib.sha256(f"{smiles} {force_field} {CHARGE_MODEL}".encode()).hexdigest()[:32]
    path = cache_folder("ligands") / f"{key}.xml"
    with contextlib.suppress(OSError, ElementTree.ParseError):
        return key, ElementTree.tostring(ElementTree.parse(path).getroot(), "unicode")
    if not has_toolkit():
        raise NoToolkit
    if force_field.startswith("gaff") and not shutil.which("antechamber"):
        raise InputError("GAFF needs antechamber; activate the environment that has ambertools")
    try:
        root = ElementTree.fromstring(_generate(smiles, force_field))
    except Exception as error:  # The toolkits have no common class of error.
        raise InputError(
            f"{force_field} cannot parameterise {name} ({smiles}): {one_line(error)[:200]}; add an "
            f"XML file with its template to the force field, or leave it out with --drop {name}"
        ) from error
    for residue in root.iter("Residue"):
        residue.set("name", key)
    with contextlib.suppress(OSError):  # A read-only home only costs time.
        write_whole(path, ElementTree.tostring(root))
    return key, ElementTree.tostring(root, "unicode")
