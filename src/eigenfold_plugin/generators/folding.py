"""From a sequence to folds, and from those to frames."""

import functools
from collections.abc import Callable

import numpy as np
import torch

from eigenfold_plugin.confidence import Confidence
from eigenfold_plugin.elastic.bending import Bender
from eigenfold_plugin.elastic.laws import SpringLaw
from eigenfold_plugin.ensemble import Ensemble
from eigenfold_plugin.generators.frames import collect
from eigenfold_plugin.generators.request import Request
from eigenfold_plugin.model.confidence import ConfidenceHead
from eigenfold_plugin.model.folder import Folder
from eigenfold_plugin.molecule.builder import Builder
from eigenfold_plugin.molecule.topology import Molecule, Topology

_SAMPLES_AT_ONCE = 50
# Refining draws all folds to a few optima, so they get back this share of the trunk's doubt. At 1
# their spread would match the true error, and each fold would be far worse.
_DOUBT = 0.3


def _folds(folder: Folder, request: Request, generator: torch.Generator) -> tuple[np.ndarray, ...]:
    """CA traces, (samples, n, 3), and their ELBOs."""
    batches = []
    for start in range(0, request.n_samples, _SAMPLES_AT_ONCE):
        request.progress("Folding", start / request.n_samples)
        traces = folder.sample(min(_SAMPLES_AT_ONCE, request.n_samples - start), generator)
        batches.append((traces, folder.elbo(traces)))
    request.progress("Folding", 1)
    return tuple(np.concatenate(each, dtype=float) for each in zip(*batches, strict=True))


def _notices(topology: Topology, confidence: Confidence) -> tuple[str, ...]:
    notices = []
    if confidence.is_low:
        notices.append(
            f"Low confidence (mean pLDDT {confidence.plddt.mean():.0f}): this fold may be wrong. "
            "Give a structure instead, from experiment or from AlphaFold."
        )
    if len(topology.sequences) > 1:
        notices.append("The model was trained on single chains, so the interface is a guess.")
    return tuple(notices)


def folded_ensemble(
    molecule: Molecule, law: SpringLaw, request: Request, *, corrected: bool
) -> Ensemble:
    """One fold for each frame, with thermal motion from that fold's own springs."""
    topology, models, score = molecule.topology, request.models, None
    if corrected:
        from eigenfold_plugin.model.score import ScoreNetwork

        score = models.network(ScoreNetwork)
    prediction = models.predict(topology)

    generator = torch.Generator().manual_seed(int(request.rng.integers(2**63)))
    folder, builder = Folder(topology, prediction, score), Builder(topology, models.guide)
    traces, scores = _folds(folder, request, generator)
    top = scores.argmax()

    def job(index: int, temperature: float) -> Callable[[], np.ndarray]:
        """Runs the networks now, in this thread, and leaves the relaxing to any."""
        trace, (rng,) = traces[index], request.rng.spawn(1)
        if temperature or index != top:
            network = law(molecule.with_trace(trace))
            move = _DOUBT * (index != top) * folder.doubt(generator).numpy()
            if temperature:
                move += network.displacements(1, temperature, rng)[0]
            trace = Bender(topology, trace, network)(move)
        anchored = molecule.with_trace(trace).coordinates()
        return functools.partial(builder.relax, builder.fill(anchored), anchored, rng)

    jobs = (job(index, request.temperature) for index in range(len(traces)))
    positions = collect(jobs, len(topology.atoms), request)
    best = job(int(top), 0)() if request.temperature else positions[top].copy()
    trace = torch.from_numpy(best[topology.tokens.centre]).float()
    confidence = models.network(ConfidenceHead).estimate(topology, prediction, trace)
    return Ensemble(
        topology=topology,
        positions=positions,
        kind="predicted",
        best=best,
        ranker=scores.copy,
        confidence=confidence,
        notices=_notices(topology, confidence),
    )
