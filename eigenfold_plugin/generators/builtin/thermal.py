"""The default generator, and those of the classical networks."""

import dataclasses
import functools

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.signatures import parameters_of
from eigenfold_plugin.coil.assignment import assign_bodies
from eigenfold_plugin.coil.interactions import DEFAULT_SALT
from eigenfold_plugin.elastic import spring_models
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.generators.builtin.disorder import CoilFrames, check_salt
from eigenfold_plugin.generators.builtin.disorder_summary import describe_disorder
from eigenfold_plugin.generators.builtin.from_sequence import folded_ensemble
from eigenfold_plugin.generators.frames import (
    collect,
    displaced_ensemble,
    make_builder,
    repair,
    thermal_displacements,
)
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.molecule.topology import Molecule


def _classical(molecule: Molecule, springs: spring_models.SpringLaw, request: Request) -> Ensemble:
    if request.spring_law is not None:
        raise InputError("gnm and anm have their own springs; a spring law goes with eigenfold")
    if molecule.disordered is not None and molecule.disordered.any():
        raise InputError("gnm and anm have no coil model; disordered residues go with eigenfold")
    network = springs(molecule)
    moves = thermal_displacements(network, request.n_samples, request)
    return displaced_ensemble(molecule, network, moves, request)


def _structure_ensemble(molecule: Molecule, request: Request, salt: float) -> Ensemble:
    """Thermal motion of a structure's folded parts, and a new coil between them in each frame."""
    network, builder = request.springs(molecule), make_builder(molecule, request)
    request.progress("Building frames", 0)
    reference, notices = repair(molecule, builder, request)
    bodies = np.zeros(len(molecule.topology.tokens), int)
    if request.temperature:
        bodies = assign_bodies(dataclasses.replace(molecule, positions=reference))
    elif molecule.disordered is not None and molecule.disordered.any():
        notices.append("At 0 K the disordered residues keep the shape that the input gave them.")
    jobs = CoilFrames(builder, bodies, request, salt).thermal_jobs(
        reference, network, request.n_samples
    )
    positions = collect(jobs, len(reference), request)
    ensemble = Ensemble(
        topology=molecule.topology, positions=positions, best=reference, notices=tuple(notices)
    )
    reason = (
        "since they touch nothing" if molecule.plddt is None else "by the prediction's confidence"
    )
    return describe_disorder(
        ensemble, bodies, salt=salt, reason=reason * (molecule.disordered is None)
    )


def eigenfold(molecule: Molecule, request: Request, *, salt: float = DEFAULT_SALT) -> Ensemble:
    """Learned springs for what is folded, and a coil in `salt` mol/l for what is disordered."""
    check_salt(salt)
    if molecule.positions is None:
        return folded_ensemble(request.fold(molecule), request, salt, molecule.disordered)
    return _structure_ensemble(molecule, request, salt)


def eigenfold_e3nn(molecule: Molecule, request: Request, *, salt: float = DEFAULT_SALT) -> Ensemble:
    """As eigenfold, with the trunk's option score_network on."""
    if "score_network" not in parameters_of(request.folding):
        raise InputError(
            "eigenfold-e3nn corrects the trunk's folds, so it needs that folding method"
        )
    folding = functools.partial(request.folding, score_network=True)
    return eigenfold(molecule, dataclasses.replace(request, folding=folding), salt=salt)


def gnm(molecule: Molecule, request: Request) -> Ensemble:
    """The classical Gaussian network, cut off at 7.3 Å. Needs a structure."""
    return _classical(molecule, spring_models.gnm, request)


def anm(molecule: Molecule, request: Request) -> Ensemble:
    """The classical anisotropic network, cut off at 15 Å. Needs a structure."""
    return _classical(molecule, spring_models.anm, request)
