"""From an ensemble to seeds."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import unit

from eigenfold_plugin._runtime.errors import EigenfoldError, InputError
from eigenfold_plugin._runtime.kernels import in_threads
from eigenfold_plugin._runtime.progress import Progress, silent
from eigenfold_plugin.coil.walk import find_stretches
from eigenfold_plugin.ensemble.ensemble import Ensemble, choose_frames
from eigenfold_plugin.ensemble.loading import load
from eigenfold_plugin.ensemble.representatives import Choice
from eigenfold_plugin.generators import sampling
from eigenfold_plugin.generators.settings import SETTING_NAMES, Settings, checked_seed
from eigenfold_plugin.io.adapters.openmm import angstrom
from eigenfold_plugin.molecule.confidence import LOW_PLDDT
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure_input import Source
from eigenfold_plugin.seeds.checks import Checker, check_chemistry
from eigenfold_plugin.seeds.force_fields import ForceFieldSource, source_names
from eigenfold_plugin.seeds.relaxing import Relaxer
from eigenfold_plugin.seeds.seed_options import OPTION_NAMES, SeedOptions
from eigenfold_plugin.seeds.seeds import Seed, Seeds
from eigenfold_plugin.seeds.setting_up import SetUp, refuse_plain_water, set_up_seeds
from eigenfold_plugin.seeds.solvent import NoRoom, WaterBox
from eigenfold_plugin.seeds.systems import production_system

logger = logging.getLogger(__name__)

_LEAST_FRAMES, _FRAMES_PER_SEED, _MOST_TRIES = 100, 10, 8
_LEAST_DISORDERED = 20
_FOR_FOLDING = ("templates", "msa")


class _Preparer:
    """Turns any frame of one ensemble into a seed, or says why it cannot be one."""

    def __init__(self, ensemble: Ensemble, set_up: SetUp, seed: int) -> None:
        self._ensemble, self._set_up, self._seed = ensemble, set_up, seed
        blueprint, around = set_up.blueprint, set_up.surroundings
        system = production_system(set_up.parameters, blueprint, salt=set_up.salt)
        is_like = set_up.settings["in_users_atoms"]
        check_chemistry(ensemble.topology, set_up.solute, blueprint, system, is_like=is_like)
        self._check = Checker(set_up.solute.topology, set_up.reference, blueprint.own)
        place = np.zeros(len(set_up.reference), int)
        place[blueprint.own] = blueprint.places
        shells = around.count_shells(blueprint) if isinstance(around, WaterBox) else None
        peptides = place[self._check.peptides]
        self._relax = Relaxer(set_up.parameters, blueprint, system, peptides, shells)

    def __call__(self, frame: int, share: float) -> Seed | str:
        blueprint, around = self._set_up.blueprint, self._set_up.surroundings
        before = self._set_up.solute.place(self._ensemble.positions[frame])
        before = around.orient(blueprint, before) if around else before
        positions = blueprint.complete(before)
        try:
            if around:
                around.fill(blueprint, positions, np.random.default_rng([self._seed, frame]))
            state, largest_force = self._relax(positions)
        except NoRoom as error:
            return str(error)
        except openmm.OpenMMException:
            return "its energy is not finite"
        after, positions = before.copy(), angstrom(state.getPositions(asNumpy=True))
        after[blueprint.own] = positions[blueprint.places]
        energy = state.getPotentialEnergy().value_in_unit(unit.kilojoule_per_mole)
        check = self._check(before, after, energy, largest_force)
        if faults := check.faults + (around.faults(blueprint, positions) if around else []):
            return f"it has {' and '.join(faults)}"
        return Seed(
            topology=blueprint.topology,
            state=state,
            system_xml=self._relax.xml,
            frame=frame,
            share=share,
            check=check,
        )


def _prepare_all(
    prepare: _Preparer, choices: Sequence[Choice], progress: Progress
) -> tuple[list[Seed], list[str]]:
    """A seed for each choice, from the first of its candidates that passes; and notices."""
    seeds, tried, notices, failure = dict[int, Seed](), set[int](), [], ""
    for _ in range(_MOST_TRIES):
        frames = dict[int, int]()
        for place in (place for place in range(len(choices)) if place not in seeds):
            frame = next((each for each in choices[place].candidates if each not in tried), None)
            if frame is None:
                raise EigenfoldError(
                    f"too few frames pass the check for {len(choices)} seeds: {failure}"
                )
            tried.add(frames.setdefault(place, frame))
        jobs = (
            functools.partial(prepare, frame, choices[place].share)
            for place, frame in frames.items()
        )
        for (place, frame), result in zip(frames.items(), in_threads(jobs), strict=True):
            if isinstance(result, Seed):
                seeds[place] = result
            else:
                failure = f"frame {frame} failed, as {result}"
                notices.append(f"For seed {place + 1}, {failure}; took the next candidate.")
            progress("Relaxing", len(seeds) / len(choices))
        if len(seeds) == len(choices):
            return [seeds[place] for place in sorted(seeds)], notices
    raise EigenfoldError(f"{_MOST_TRIES} frames in a row fail the check: {failure}")


def _find_ensemble(
    source: Source, options: SeedOptions, settings: Mapping[str, Any], progress: Progress
) -> Ensemble:
    """The ensemble that `source` is or holds, or else one that is sampled with `settings`."""
    if isinstance(source, Ensemble) or (sources.is_run(source) and not sources.is_batch(source)):
        if unused := [
            key for key, value in settings.items() if key != "seed" and value is not None
        ]:
            raise InputError(
                f"{unused[0]} has no effect on an ensemble or run that is already sampled; leave "
                "it out, or give the structure or sequence"
            )
        ensemble = source if isinstance(source, Ensemble) else load(source)
        refuse_plain_water(ensemble.topology, options)
        return ensemble
    given = {key: value for key, value in settings.items() if value is not None}
    homologues = {key: given.pop(key) for key in _FOR_FOLDING if key in given}
    given.setdefault("n_samples", max(_LEAST_FRAMES, _FRAMES_PER_SEED * options.n_seeds))
    how = Settings(**given)
    molecule = sources.read(source, **homologues)
    refuse_plain_water(molecule.topology, options)
    return sampling.sample(molecule, how, progress)


def is_disordered(ensemble: Ensemble) -> bool:
    """Tell whether frames have a coil, a long tail or a linker, which need a box that suits them.

    A crystal structure's built loops do not count.
    """
    topology, domains, disorder = ensemble.topology, ensemble.domains, ensemble.disorder
    if ensemble.kind == "disordered" or disorder is None:
        return ensemble.kind == "disordered"
    is_coil = topology.is_protein & (disorder > 0.5 if domains is None else domains < 0)
    built = find_stretches(topology, is_coil & topology.is_built)
    count = int(is_coil.sum()) - sum(len(each.tokens) for each in built if each.is_held)
    has_linker = ensemble.kind == "mixed" and domains is not None and bool(domains.max() > 0)
    return count >= (1 if has_linker else _LEAST_DISORDERED)


def option_files(options: SeedOptions) -> list[Path]:
    """Return the files that `options` name, which no result may replace."""
    like = options.like if isinstance(options.like, list | tuple) else [options.like]
    force_field = [] if options.force_field is None else source_names(options.force_field)
    named = (*like, *force_field, *(options.ligands or {}).values())
    paths = (os.path.expanduser(each) for each in named if isinstance(each, str | os.PathLike))
    return [Path(each).absolute() for each in paths if os.path.isfile(each)]


def describe_ligands(summary: Mapping[str, Any]) -> list[str]:
    """Say what each ligand of a summary is, and where that came from."""
    return [
        f"Ligand {name}: {each['smiles']}, charge {each['charge']:+d}. Chemistry from "
        f"{each['chemistry']}; parameters from {each['parameters']}."
        for name, each in summary.get("ligands", {}).items()
    ]


def make_seeds(
    source: Source, options: SeedOptions, settings: Mapping[str, Any], progress: Progress = silent
) -> Seeds:
    """Do the work of `md_seeds`. `settings` are those for sampling that the user gave."""
    ensemble = _find_ensemble(source, options, settings, progress)
    seed = settings.get("seed")
    seed = checked_seed(ensemble.provenance.get("seed", 0) if seed is None else seed)
    choices = choose_frames(ensemble, options.n_seeds, options.method, seed)

    progress("Relaxing", 0)
    set_up = set_up_seeds(
        sources.best_of(ensemble, "the ensemble"),
        ensemble.positions[[choice.candidates[0] for choice in choices]],
        options,
        is_disordered=is_disordered(ensemble),
    )
    seeds, replacements = _prepare_all(_Preparer(ensemble, set_up, seed), choices, progress)
    notices = [*set_up.notices, *replacements]
    if ensemble.folded_plddt is not None and ensemble.folded_plddt < LOW_PLDDT:
        notices.append("These seeds come from a fold of low confidence, which may be wrong.")
    for notice in notices:
        logger.warning("%s", notice)
    blueprint = set_up.blueprint
    return Seeds(
        seeds,
        blueprint,
        (*ensemble.notices, *describe_ligands(set_up.summary), *notices),
        set_up.settings | {"seed": seed, "ensemble": ensemble.provenance},
        inputs=(*ensemble.inputs, *option_files(options)),
        flexible_system=functools.partial(
            production_system, set_up.parameters, salt=set_up.salt, flexible=True
        ),
        membrane=set_up.is_membrane,
        summary=set_up.summary,
    )


def md_seeds(
    source: Source,
    n_seeds: int = SeedOptions.n_seeds,
    *,
    solvent: str | None = None,
    method: str = SeedOptions.method,
    force_field: ForceFieldSource | None = None,
    water_model: str | None = None,
    ph: float | None = None,
    pka: str | None = None,
    keep_protonation: bool = True,
    padding: float | None = None,
    ionic_strength: float | None = None,
    ligands: Mapping[str, Any] | None = None,
    ligand_force_field: str | None = None,
    membrane: str | None = None,
    like: Any = None,
    seed: int | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Seeds:
    """Make diverse, relaxed and checked starting points for MD, which all share one topology.

    An argument that would have no effect is refused.

    Parameters
    ----------
    source
        An Ensemble or a run folder; or anything that `generate` takes, to sample first.
    n_seeds : int
        How many to make, up to 1,000.
    solvent : {"implicit", "explicit"}, optional
        OBC2, or a box of water with NaCl. By default implicit, but explicit for a disordered chain,
        a membrane, or a `like` that has a box.
    method : {"cluster", "coverage"}
        Typical frames, or the most different ones. Both honour the frames' weights.
    force_field : str, path, list of them, or openmm.app.ForceField, optional
        "amber14", "amber19", "charmm36" (C36m), or OpenMM XML files. By default amber14, but
        amber19 for a disordered chain in explicit water.
    water_model : str, optional
        Such as "tip3p", "opc" or "tip4pew". By default OPC for amber19 and otherwise TIP3P.
    ph : float, optional
        Sets the state of side chains and ligands. By default 7.
    pka : {"propka", "model"}, optional
        PROPKA's pKa values for the structure, by default; or those of exposed side chains.
    keep_protonation : bool
        Whether states that the input declared outrank `ph`.
    padding : float, optional
        The water around the solute, in Å. By default 10.
    ionic_strength : float, optional
        In mol/l. By default 0.15 in a box, beyond the ions that cancel the solute's charge, and 0
        in implicit solvent.
    ligands : mapping, optional
        An SDF or MOL2 file, a SMILES string or an RDKit molecule for a residue name. It sets that
        ligand's bond orders and protonation.
    ligand_force_field : {"openff", "gaff"}, optional
        For ligands that `force_field` lacks. By default OpenFF's Sage.
    membrane : str, optional
        The lipid of a bilayer to build, such as "POPC".
    like : optional
        An MD system whose atoms, order, protonation and solvent the seeds take: a Universe,
        AtomGroup, Modeller or path, or the paths of a topology and its coordinates.
    seed : int, optional
        Repeats the sampling, the clustering and the ions' places. An ensemble's own seed serves by
        default.
    progress : callable
        Called with a stage's name and the share of it that is done.
    **settings
        For a source that is sampled first: any of the `Settings`, such as `generator="explore"`,
        and `templates` and `msa`. `n_samples` is by default ten a seed, and at least 100.

    Returns
    -------
    Seeds
        A list of `Seed`, each with an OpenMM topology, System and positions.

    Raises
    ------
    InputError
        An argument cannot be used, or the force field does not cover the molecule.

    Examples
    --------
    >>> helix = ef.read("examples/ubiquitin.pdb", select="resid 23:28")
    >>> seeds = ef.md_seeds(helix, 2, n_samples=10, ph=7.4, seed=0)
    >>> seeds[0].system.getNumParticles(), seeds[0].check.faults
    (99, [])
    """
    options = SeedOptions(**{key: each for key, each in locals().items() if key in OPTION_NAMES})
    if unknown := settings.keys() - {*SETTING_NAMES, *_FOR_FOLDING}:
        raise TypeError(f"md_seeds() got an unexpected keyword argument {min(unknown)!r}")
    return make_seeds(source, options, settings | {"seed": seed}, progress)
