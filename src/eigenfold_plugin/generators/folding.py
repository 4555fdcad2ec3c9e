"""From a sequence to folds, and from those to frames."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from eigenfold_plugin.diffusion.process import HarmonicProcess, harmonic_prior
from eigenfold_plugin.diffusion.sampler import sample
from eigenfold_plugin.diffusion.springs import SpringDenoiser
from eigenfold_plugin.elastic.bending import Bender
from eigenfold_plugin.elastic.laws import SpringLaw
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.errors import InputError
from eigenfold_plugin.generators.frames import collect
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.model.likelihood import TraceLikelihood
from eigenfold_plugin.model.trunk import Prediction
from eigenfold_plugin.molecule.builder import Builder
from eigenfold_plugin.molecule.residues import CA_CA
from eigenfold_plugin.molecule.topology import Molecule, Topology
from eigenfold_plugin.progress import Progress

_LINKER = "G" * 25
_SAMPLES_AT_ONCE = 50


def predict(topology: Topology, request: Request) -> Prediction:
    """The trunk's view of a sequence. Several chains are read as one, joined by glycines."""
    trunk = request.models.trunk()
    embedder, key = request.models.embedder(trunk.config.embedder)
    if key != trunk.config.embedder_key:
        raise InputError(
            "the trunk was trained on other features than these weights give; retrain it"
        )
    embedding = embedder(_LINKER.join(topology.sequences))
    rows = np.arange(len(topology.tokens)) + len(_LINKER) * topology.tokens.piece
    return trunk.predict(embedding, torch.from_numpy(rows))


def fold(
    topology: Topology, prediction: Prediction, count: int, seed: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """CA traces (count, n, 3), and the log-likelihood of each, per residue."""
    n, generator = len(topology.tokens), torch.Generator().manual_seed(seed)
    process = HarmonicProcess(harmonic_prior(n, topology.token_bonds, CA_CA))
    likelihood = TraceLikelihood(topology, prediction)
    batches = []
    for start in range(0, count, _SAMPLES_AT_ONCE):
        progress("Folding", start / count)
        denoiser = SpringDenoiser(process, likelihood.lengths, likelihood.stiffness, generator)
        traces = sample(process, denoiser, min(_SAMPLES_AT_ONCE, count - start), generator)
        batches.append(likelihood.refine(likelihood.right_handed(traces)))
    progress("Folding", 1)
    traces, energies = map(torch.cat, zip(*batches, strict=True))
    return traces.double().numpy(), -energies.double().numpy() / n


def folded_ensemble(molecule: Molecule, law: SpringLaw, request: Request) -> Ensemble:
    """One fold for each frame, each with thermal motion from its own springs."""
    topology, rng = molecule.topology, request.rng
    request.progress("Reading the sequence", 0)
    prediction = predict(topology, request)
    request.progress("Reading the sequence", 1)
    seed = int(rng.integers(2**63))
    traces, scores = fold(topology, prediction, request.n_samples, seed, request.progress)
    builder = Builder(topology, request.models.guide)

    def job(trace: np.ndarray, temperature: float) -> Callable[[], np.ndarray]:
        """Runs the networks now, in this thread, and leaves the relaxing for any."""
        (own,) = rng.spawn(1)
        if temperature:
            network = law(molecule.with_trace(trace))
            trace = Bender(topology, trace, network)(*network.displacements(1, temperature, own))
        anchored = molecule.with_trace(trace).coordinates()
        return functools.partial(builder.relax, builder.fill(anchored), anchored, own)

    jobs = (job(trace, request.temperature) for trace in traces)
    positions = collect(jobs, len(topology.atoms), request)
    top = scores.argmax()
    notices = ["Chains were placed by a model trained on single chains: the interface is a guess."]
    return Ensemble(
        topology=topology,
        positions=positions,
        kind="predicted",
        best=job(traces[top], 0)() if request.temperature else positions[top].copy(),
        ranker=scores.copy,
        notices=tuple(notices) if len(topology.sequences) > 1 else (),
    )
