"""The OpenMM System that is handed over."""

import dataclasses
import functools
import threading
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import openmm
from openmm import app, unit
from openmm.app.internal.customgbforces import GBSAOBC2Force

from eigenfold_plugin._runtime.errors import InputError, one_line
from eigenfold_plugin.io.adapters.openmm import to_positions
from eigenfold_plugin.io.components import find_component
from eigenfold_plugin.molecule import naming
from eigenfold_plugin.seeds.blueprint import Blueprint
from eigenfold_plugin.seeds.force_fields import Parameters

_IMPLICIT_CUTOFF, _SWITCH = 2.0, 1.0  # nm
# The inverse Debye length of 1 mol/l in water at 300 K, in 1/nm, and Amber's scale for the ions'
# exclusion from the solute.
_KAPPA, _ION_EXCLUSION = 3.28, 0.73
# Steinbach and Brooks's force switch, with A = acoef and B = bcoef.
_FORCE_SWITCH = (
    "select(step(r - r_on),"
    "A*off6/(off6 - on6)*(1/r^6 - 1/off6)^2 - B*off3/(off3 - on3)*(1/r^3 - 1/off3)^2,"
    "A*(1/r^12 - 1/(on6*off6)) - B*(1/r^6 - 1/(on3*off3)));"
    "A=acoef(type1, type2); B=bcoef(type1, type2);"
    "on6=on3^2; off6=off3^2; on3=r_on^3; off3=r_off^3; r_on={}; r_off={}"
)
_BUILDING = threading.RLock()  # A ForceField keeps the System that it is building in itself.


def forces_of(system: openmm.System, kind: type) -> list:
    """Return a System's forces of one class."""
    return [force for force in system.getForces() if isinstance(force, kind)]


def nonbonded_force(system: openmm.System) -> openmm.NonbondedForce:
    """Return the force that holds the charges."""
    for force in forces_of(system, openmm.NonbondedForce):
        return force
    raise InputError("the force field has no fixed charges; polarisable ones are not supported")


def copy_residues(
    groups: Iterable[list[app.Residue]], bonds: Iterable[app.topology.Bond]
) -> app.Topology:
    """Make a topology with one residue for each group, and those of the `bonds` that join them."""
    result, made, last = app.Topology(), {}, None
    for group in groups:
        main = max(group, key=lambda residue: residue.name not in naming.CAPS)
        if main.chain is not last:
            chain, last = result.addChain(main.chain.id), main.chain
        residue = result.addResidue(main.name, chain, main.id, main.insertionCode)
        for atom in (atom for each in group for atom in each.atoms()):
            made[atom] = result.addAtom(atom.name, atom.element, residue)
    for first, second in bonds:
        if first in made and second in made:
            result.addBond(made[first], made[second])
    return result


def with_residues(blueprint: Blueprint, kept: list[app.Residue]) -> tuple[np.ndarray, Blueprint]:
    """Leave out some solvent. Returns the rows kept, and a blueprint that only serves a System."""
    rows = np.array([atom.index for each in kept for atom in each.atoms()])
    index = {residue.index: row for row, residue in enumerate(kept)}
    return rows, dataclasses.replace(
        blueprint,
        topology=copy_residues(([each] for each in kept), blueprint.topology.bonds()),
        templates={index[row]: name for row, name in blueprint.templates.items()},
        d_centres=np.searchsorted(rows, blueprint.d_centres),
    )


def _merge_caps(topology: app.Topology) -> tuple[app.Topology, dict[int, int]]:
    """To CHARMM, a cap is a patch on its neighbour. Also returns each residue's new index."""
    groups, index = list[list[app.Residue]](), dict[int, int]()
    for residue in topology.residues():
        follows_cap = bool(groups) and naming.CAPS.get(groups[-1][-1].name) in ("ACE", "FOR")
        if not groups or not (follows_cap or naming.CAPS.get(residue.name) in ("NME", "NH2")):
            groups.append([])
        groups[-1].append(residue)
        index[residue.index] = len(groups) - 1
    is_same = len(groups) == len(index)
    return topology if is_same else copy_residues(groups, topology.bonds()), index


@functools.lru_cache(maxsize=64)
def _ion_template(field: app.ForceField, name: str, element: app.Element) -> str | None:
    """Of an element's several oxidation states, the one that the residue's name stands for."""
    charges = {
        key: each.atoms[0].parameters.get("charge")
        for key, each in field._templates.items()
        if len(each.atoms) == 1 and each.atoms[0].element is element
    }
    if len(charges) < 2 or name in charges:
        return name if name in charges else None
    wanted = component.charges.sum() if (component := find_component(name)) else None
    return next((key for key, charge in charges.items() if charge == wanted), None)


def _label(residue: app.Residue) -> str:
    number = f"{residue.id}{residue.insertionCode.strip()}"
    return f"{residue.chain.id.strip()}:{residue.name} {number}".lstrip(":")


def _unmatched(parameters: Parameters, topology: app.Topology, named: dict) -> list[app.Residue]:
    """The residues that no template fits, with or without patches."""
    field, data = parameters.field, app.ForceField._SystemData(topology)
    lacking = field.getUnmatchedResidues(topology, named)
    return lacking and app.forcefield._applyPatchesToMatchResidues(
        field, data, lacking, {}, data.bondedToAtom, False, False
    )


def _refuse(parameters: Parameters, residues: list[app.Residue]) -> NoReturn:
    """Name the residue that is unusual, for its neighbours may fail only because of it."""
    residue = min(residues, key=lambda each: bool(naming.standard_residue(each.name)))
    label, name = _label(residue), residue.name
    lacks = f"{parameters.family or 'the force field'} has no template for {label}"
    own_file = "add an XML file with its template to the force field"
    backbone = ({"C", "N"}, {"O3'", "P"}, {"SG"})
    links = [each for each in residue.external_bonds() if {a.name for a in each} not in backbone]
    if links:
        atom, other = sorted(links[0], key=lambda each: each.residue is not residue)
        hetero = [each.name for each in (residue, other.residue) if not _is_amino_acid(each)]
        raise InputError(
            f"{lacks}, whose {atom.name} is bonded to {other.name} of {_label(other.residue)}; "
            + own_file
            + (f", or leave it out with --drop {hetero[0]}" if hetero else "")
        )
    if naming.standard_residue(name) or name in ("HOH", *naming.CAPS):
        raise InputError(f"{lacks} with these atoms and bonds; {own_file}")
    if _is_amino_acid(residue):
        is_end = len(list(residue.external_bonds())) < 2 and name in parameters.field._templates
        raise InputError(
            f"{lacks} at a charged end of a chain; cap it with --caps, or {own_file}"
            if is_end
            else f"{lacks}; {own_file}, or turn it into its parent amino acid with --parents"
        )
    raise InputError(f"{lacks}; {own_file}, or leave it out with --drop {name}")


def _is_amino_acid(residue: app.Residue) -> bool:
    return bool(naming.standard_residue(residue.name) or naming.parent_residue(residue.name))


def is_covered(parameters: Parameters, residue: app.Residue) -> bool:
    """Tell whether the force field, or one of its template generators, takes a free molecule."""
    alone = copy_residues([[residue]], residue.internal_bonds())
    try:
        with _BUILDING:
            parameters.field.createSystem(alone)
    except Exception:  # OpenMM raises a bare Exception where several templates match.
        return False
    return True


def _create(parameters: Parameters, blueprint: Blueprint, **options: object) -> openmm.System:
    topology, field, templates = blueprint.topology, parameters.field, blueprint.templates
    if parameters.family == "charmm36":
        topology, index = _merge_caps(topology)
        templates = {index[row]: name for row, name in templates.items()}
    if blueprint.box is not None:
        for each in (topology, blueprint.topology):
            each.setPeriodicBoxVectors(to_positions(blueprint.box))
    named = {}
    for residue in topology.residues():
        name = templates.get(residue.index)
        if len(residue) == 1:
            name = _ion_template(field, residue.name, next(residue.atoms()).element)
        if name:
            named[residue] = name
    with _BUILDING:
        try:
            return field.createSystem(topology, residueTemplates=named, **options)
        except Exception as error:
            if "No template found" in str(error):
                _refuse(parameters, _unmatched(parameters, topology, named))
            raise InputError(
                f"the force field does not suit this system: {one_line(error)}"
            ) from error


def _charges(system: openmm.System) -> list[float]:
    force = nonbonded_force(system)
    rows = map(force.getParticleParameters, range(force.getNumParticles()))
    return [row[0].value_in_unit(unit.elementary_charge) for row in rows]


def net_charge(parameters: Parameters, blueprint: Blueprint) -> int:
    """Return the total charge of a blueprint's atoms."""
    return round(sum(_charges(_create(parameters, blueprint))))


def _mirror_backbone_maps(system: openmm.System, centres: np.ndarray) -> None:
    """Templates know no chirality. A D residue's energy at (φ, ψ) is its L form's at (-φ, -ψ)."""
    wanted = set(centres.tolist())
    for force in forces_of(system, openmm.CMAPTorsionForce) if wanted else ():
        mirrored = dict[int, int]()
        for index in range(force.getNumTorsions()):
            which, *atoms = force.getTorsionParameters(index)
            if atoms[2] not in wanted:
                continue
            if which not in mirrored:
                size, energies = force.getMapParameters(which)
                grid = np.reshape(energies.value_in_unit(unit.kilojoule_per_mole), (size, size))
                mirrored[which] = force.addMap(size, np.roll(grid[::-1, ::-1], 1, (0, 1)).ravel())
            force.setTorsionParameters(index, mirrored[which], *atoms)


def _flatten_ring_closures(system: openmm.System, topology: app.Topology) -> None:
    """CHARMM finds a peptide's impropers by residue order, and so misses a ring's closing bond."""
    for bond in topology.bonds():
        carbon, nitrogen = sorted(bond, key=lambda atom: atom.name)
        if (carbon.name, nitrogen.name) != (
            "C",
            "N",
        ) or carbon.residue.index <= nitrogen.residue.index:
            continue
        last, first = (
            {a.name: a.index for a in each.residue.atoms()} for each in (carbon, nitrogen)
        )
        if not {"CA", "O"} <= last.keys() & first.keys():
            continue
        force, kcal = forces_of(system, openmm.CustomTorsionForce)[0], 4.184
        force.addTorsion(last["C"], last["CA"], first["N"], last["O"], [120 * kcal, 0])
        for name in {"H", "HN"} & first.keys():
            force.addTorsion(first["N"], last["C"], first["CA"], first[name], [20 * kcal, 0])


def _switch_forces(system: openmm.System, cutoff: float) -> None:
    nonbonded_force(system).setUseDispersionCorrection(False)
    for force in forces_of(system, openmm.CustomNonbondedForce):
        if force.getName() == "LennardJones":
            force.setEnergyFunction(_FORCE_SWITCH.format(_SWITCH, cutoff))
            force.setUseLongRangeCorrection(False)


def implicit_forces(system: openmm.System) -> list[int]:
    """Return the indices of a System's generalised Born forces."""
    kinds = openmm.GBSAOBCForce | openmm.CustomGBForce
    return [index for index, force in enumerate(system.getForces()) if isinstance(force, kinds)]


def _add_implicit_solvent(system: openmm.System, topology: app.Topology, salt: float) -> None:
    """OBC2. With no salt, OpenMM's built-in force has its energy and is faster on a CPU."""
    sizes = GBSAOBC2Force.getStandardParameters(topology)
    if salt:
        kappa = _ION_EXCLUSION * _KAPPA * salt**0.5
        born = GBSAOBC2Force(SA="ACE", cutoff=_IMPLICIT_CUTOFF, kappa=kappa)
        born.addParticles(
            [[charge, *each] for charge, each in zip(_charges(system), sizes, strict=True)]
        )
        born.finalize()
    else:
        born = openmm.GBSAOBCForce()
        for charge, each in zip(_charges(system), sizes, strict=True):
            born.addParticle(charge, *each)
    born.setNonbondedMethod(born.CutoffNonPeriodic)
    born.setCutoffDistance(_IMPLICIT_CUTOFF)
    nonbonded_force(system).setReactionFieldDielectric(1.0)
    system.addForce(born)


def production_system(
    parameters: Parameters, blueprint: Blueprint, *, salt: float = 0.0, flexible: bool = False
) -> openmm.System:
    """Make the System, with PME in a box and otherwise with an implicit solvent.

    `salt` is the implicit solvent's ionic strength in mol/l. Water is rigid and bonds to hydrogen
    are constrained, unless they are to be `flexible`.
    """
    has_box = blueprint.box is not None
    if (
        blueprint.box is not None
        and (width := blueprint.box.diagonal().min()) < 20 * parameters.cutoff
    ):
        raise InputError(
            f"the box is {width:.1f} Å across, under twice the force field's cutoff of "
            f"{10 * parameters.cutoff:g} Å; select the solute alone, and choose explicit solvent"
        )
    system = _create(
        parameters,
        blueprint,
        nonbondedMethod=app.PME if has_box else app.CutoffNonPeriodic,
        nonbondedCutoff=(parameters.cutoff if has_box else _IMPLICIT_CUTOFF) * unit.nanometer,
        **({"rigidWater": False} if flexible else {"constraints": app.HBonds}),
    )
    _mirror_backbone_maps(system, blueprint.d_centres)
    if parameters.family == "charmm36":
        _flatten_ring_closures(system, blueprint.topology)
        if has_box:
            _switch_forces(system, parameters.cutoff)
    if not has_box and not implicit_forces(system):
        _add_implicit_solvent(system, blueprint.topology, salt)
    elif has_box and implicit_forces(system):
        raise InputError("the force field has an implicit solvent, so it cannot go in a box")
    elif salt:
        raise InputError("the ionic strength cannot be set in a force field's own implicit solvent")
    return system
