"""Side-chain pKa values by PROPKA 3, in time that grows linearly with the structure.

PROPKA compares every group with every atom, which takes minutes for a large complex. All its terms
end within 20 Å, so its own steps are run here on each group's neighbours alone.
"""

import inspect
import io
import logging
import string
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from propka import determinants
from propka.input import read_molecule_file, read_parameter_file
from propka.lib import loadOptions
from propka.molecular_container import MolecularContainer
from propka.parameters import Parameters
from scipy.spatial import KDTree

from eigenfold_plugin.molecule.topology import Topology

MODEL_PKAS = {"ASP": 3.8, "GLU": 4.5, "HIS": 6.5, "CYS": 9.0, "TYR": 10.0, "LYS": 10.5, "ARG": 12.5}
"""PROPKA's value for each side chain that is fully exposed to water."""

_PER_CHAIN = 9999
_BACKBONE_REACH, _MARGIN, _MOST_GROUPS = 8.0, 14.0, 400

# It warns of each atom name that it has no rule for, and then goes on by geometry.
logging.getLogger("propka").setLevel(logging.ERROR)


def pdb_text(topology: Topology, positions: np.ndarray) -> str:
    """Write a structure as PROPKA reads it. A residue's chain and number encode its row."""
    atoms, table, lines = topology.atoms, topology.residues, list[str]()
    is_plain = np.ones(len(table), bool)
    is_plain[atoms.residue[atoms.slot < 0]] = False
    names = np.where(is_plain, table.parent, table.name).tolist()
    tags = np.where(np.isin(table.kind, ("protein", "cap")), "ATOM  ", "HETATM").tolist()
    columns = atoms.name.tolist(), atoms.element.tolist(), atoms.residue.tolist()
    centred = (positions - positions.mean(0)).tolist()
    for name, element, row, (x, y, z) in zip(*columns, centred, strict=True):
        chain, number = string.ascii_letters[row // _PER_CHAIN], row % _PER_CHAIN + 1
        aligned = f"{' ' * (len(element) == 1 and len(name) < 4)}{name}"
        lines.append(
            f"{tags[row]}{len(lines) % 99999 + 1:5} {aligned:4.4} {names[row]:>3.3} {chain}"
            f"{number:4}    {x:8.3f}{y:8.3f}{z:8.3f}  1.00  0.00          {element.upper():>2}\n"
        )
    return "".join(lines)


def _row(atom: Any) -> int:
    return string.ascii_letters.index(atom.chain_id) * _PER_CHAIN + atom.res_num - 1


def _points(items: list) -> np.ndarray:
    return np.array([(each.x, each.y, each.z) for each in items]).reshape(-1, 3)


def _near(groups: list, others: list, reach: float) -> Iterator[tuple[Any, list]]:
    """Each group, with those of the `others` that lie within `reach` of it."""
    tree = KDTree(_points(others))
    for group, point in zip(groups, _points(groups), strict=True):
        yield group, [others[i] for i in tree.query_ball_point(point, reach, return_sorted=True)]


def _blocks(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Compact sets of `rows`, by halving the longest axis."""
    if len(rows) <= _MOST_GROUPS:
        yield rows
        return
    order = rows[np.argsort(points[rows, np.ptp(points[rows], axis=0).argmax()], kind="stable")]
    for half in np.array_split(order, 2):
        yield from _blocks(points, half)


def _add_side_chain_terms(groups: list, version: Any) -> None:
    """These are found by iteration, which is done in blocks, each with a margin of neighbours."""
    points, found = _points(groups), dict[int, Any]()
    before = [each.determinants for each in groups]
    for block in _blocks(points, np.arange(len(groups))):
        gaps = KDTree(points[block]).query(points, distance_upper_bound=_MARGIN)[0]
        rows = np.flatnonzero(np.isfinite(gaps)).tolist()
        for row in rows:
            groups[row].determinants = {key: list(each) for key, each in before[row].items()}
        determinants.set_determinants([groups[row] for row in rows], version)
        found |= {row: groups[row].determinants for row in block.tolist()}
    for row, terms in found.items():
        groups[row].determinants = terms


def _calculate(model: Any, version: Any) -> None:
    """The steps of `ConformationContainer.calculate_pka`."""
    atoms, titratable = model.atoms, model.get_titratable_groups()
    reach = version.parameters.desolv_cutoff + 0.01
    for group, near in _near(titratable + model.get_ions(), model.get_non_hydrogen_atoms(), reach):
        model.atoms = near
        version.calculate_desolvation(group)
    model.atoms = atoms
    for group, near in _near(titratable, model.get_backbone_groups(), _BACKBONE_REACH):
        determinants.set_backbone_determinants([group], near, version)
    for group, near in _near(titratable, model.get_ions(), version.parameters.coulomb_cutoff2):
        view = SimpleNamespace(get_titratable_groups=[group].copy, get_ions=near.copy)
        determinants.set_ion_determinants(view, version)
    acids, carbonyls = model.get_backbone_reorganisation_groups(), model.get_backbone_co_groups()
    for group, near in _near(acids, carbonyls, _BACKBONE_REACH):
        version.calculate_backbone_reorganization(
            SimpleNamespace(
                get_backbone_reorganisation_groups=[group].copy, get_backbone_co_groups=near.copy
            )
        )
    _add_side_chain_terms(model.get_sidechain_groups(), version)
    for group in titratable:
        group.calculate_total_pka()
    penalised = set(model.coupling_effects())
    for group in titratable:
        group.remove_determinants(penalised)
        group.calculate_total_pka()


def _new_parameters() -> Parameters:
    """PROPKA looks for its class's annotations on the instance, where Python 3.14 has none."""
    parameters = Parameters()
    parameters.__annotations__ = inspect.get_annotations(Parameters)
    return parameters


def predict_pkas(topology: Topology, positions: np.ndarray) -> dict[int, float]:
    """Return the pKa of each titratable side chain in one structure, by its residue's row."""
    options = loadOptions(["--log-level", "ERROR", "structure.pdb"])
    parameters = read_parameter_file(options.parameters, _new_parameters())
    container = MolecularContainer(parameters, options)
    read_molecule_file("structure.pdb", container, io.StringIO(pdb_text(topology, positions)))
    (model,) = container.conformations.values()
    # PROPKA gives each chain's first nitrogen a charge, though a ring or a link may have taken it.
    free = set(topology.tokens.residue[topology.free_ends[0]].tolist())
    model.groups = [
        each for each in model.groups if each.residue_type != "N+" or _row(each.atom) in free
    ]
    _calculate(model, container.version)
    return {
        _row(group.atom): float(group.pka_value)
        for group in model.get_titratable_groups()
        if group.residue_type in MODEL_PKAS
    }
