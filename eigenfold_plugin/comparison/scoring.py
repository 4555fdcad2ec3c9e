"""Scoring anyone's structures: by the model's ELBO, and against a reference."""

import functools
import itertools
import os
from typing import NamedTuple

import numpy as np

from eigenfold_plugin._runtime.errors import InputError
from eigenfold_plugin._runtime.kernels import in_threads, one_blas_thread
from eigenfold_plugin.ensemble.ensemble import Ensemble
from eigenfold_plugin.ensemble.loading import load
from eigenfold_plugin.folding.limits import check_length
from eigenfold_plugin.molecule import similarity
from eigenfold_plugin.molecule.alignment import trace_on_sequence
from eigenfold_plugin.molecule.topology import Molecule, Topology
from eigenfold_plugin.nn.library import Library
from eigenfold_plugin.prepare import sources
from eigenfold_plugin.prepare.structure_input import Source

_TRACES_AT_ONCE = 50


class Score(NamedTuple):
    """One structure's scores, on its CA atoms. Those that were not asked for are None.

    Attributes
    ----------
    name : str
        The file, or the frame's number from 0.
    elbo : float or None
        The folding model's evidence lower bound, higher for a likelier structure.
    tm_score, gdt_ts, gdt_ha, lddt : float or None
        Against the reference, from 0 to 1.
    rmsd : float or None
        Against the reference, in Å.

    Examples
    --------
    >>> (own,) = ef.score("examples/ubiquitin.pdb", reference="examples/ubiquitin.pdb", elbo=False)
    >>> own.lddt, own.elbo
    (1.0, None)
    """

    name: str
    elbo: float | None = None
    tm_score: float | None = None
    gdt_ts: float | None = None
    gdt_ha: float | None = None
    lddt: float | None = None
    rmsd: float | None = None


class _Structure(NamedTuple):
    name: str
    topology: Topology
    trace: np.ndarray


def _structures(source: Source) -> list[_Structure]:
    name = "frame"
    if sources.is_run(source):
        name, source = f"{source} frame", load(source)
    if isinstance(source, Ensemble):
        protein, traces = source.topology.protein, source.traces[:, source.topology.is_protein]
        return [_Structure(f"{name} {index}", protein, each) for index, each in enumerate(traces)]
    molecule = sources.read(source).protein
    return [_Structure(molecule.name, molecule.topology, molecule.trace)]


@one_blas_thread()
def _against(structures: list[_Structure], reference: Molecule) -> list[tuple[float, ...]]:
    truth, jobs = reference.protein, []
    letters = "".join(truth.topology.sequences)
    for topology, group in itertools.groupby(structures, lambda each: each.topology):
        names, _, traces = zip(*group, strict=True)
        both = f"{names[0]} and {truth.name}"
        models = trace_on_sequence(topology, np.stack(traces), letters, both)
        jobs += [functools.partial(similarity.all_scores, each, truth.trace) for each in models]
    return list(in_threads(jobs))


def _elbos(structures: list[_Structure], models: Library) -> list[float]:
    check_length(structures[0].topology.sequences, structures[0].name)
    import torch

    from eigenfold_plugin.folding import inference
    from eigenfold_plugin.folding.fold_sampler import FoldSampler
    from eigenfold_plugin.folding.networks.restraint_network import RestraintNetwork
    from eigenfold_plugin.generators.registry import find_embedder

    first = structures[0]
    for each in structures:
        if each.topology.sequences != first.topology.sequences:
            raise InputError(
                f"{each.name} and {first.name} differ in sequence or gaps, so their ELBOs cannot "
                "be compared; score them apart, or leave the ELBO out"
            )
    molecule = Molecule(name=first.name, topology=first.topology)
    prediction = inference.predict(molecule, models, find_embedder)
    sampler = FoldSampler(first.topology, prediction, restraints=models.network(RestraintNetwork))
    traces = torch.from_numpy(np.stack([each.trace for each in structures]))
    return torch.cat([sampler.elbo(batch) for batch in traces.split(_TRACES_AT_ONCE)]).tolist()


def score(
    *structures: Source,
    reference: Source | None = None,
    elbo: bool = True,
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> list[Score]:
    """Score structures, or each frame of ensembles and run folders.

    Parameters
    ----------
    *structures
        Anything that `generate` takes as a structure, an Ensemble, or a run folder.
    reference : optional
        A structure to compare with. Residues are matched by sequence alignment, and those of the
        reference that a structure lacks count against it.
    elbo : bool
        Whether to compute the ELBO, which needs ESM-2 and one sequence for all structures.
    weights : path, optional
        A folder from `eigenfold train`, whose networks replace the shipped ones.
    device : str
        As for `generate`.

    Returns
    -------
    list of Score
        One for each structure or frame, in order: `name`, `elbo`, `tm_score`, `gdt_ts`, `gdt_ha`,
        `lddt`, and `rmsd` in Å.

    Examples
    --------
    >>> ensemble = ef.generate("examples/ubiquitin.pdb", 3, seed=0)
    >>> scores = ef.score(ensemble, reference="examples/ubiquitin.pdb", elbo=False)
    >>> [each.tm_score > 0.8 for each in scores]
    [True, True, True]
    """
    found = [each for source in structures for each in _structures(source)]
    if not found or (reference is None and not elbo):
        raise InputError("nothing to score: give structures, and a reference or the ELBO")
    if not elbo and (weights is not None or device != "auto"):
        raise InputError("weights and a device serve only the ELBO, which is left out")
    against = [()] * len(found) if reference is None else _against(found, sources.read(reference))
    elbos = _elbos(found, Library(weights, device)) if elbo else [None] * len(found)
    return [
        Score(each.name, value, *row)
        for each, value, row in zip(found, elbos, against, strict=True)
    ]
