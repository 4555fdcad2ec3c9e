"""Embeddings of the training chains, kept on disk because they cost more than training on them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save

from eigenfold_plugin.atomic import write_whole
from eigenfold_plugin.model.embedder import Embedder, Embedding
from eigenfold_plugin.progress import Progress, silent

_STEPS_PER_UNIT = 127 / 8


def _digest(sequence: str) -> str:
    return hashlib.sha256(sequence.encode()).hexdigest()[:24]


class FeatureCache:
    """One file for each sequence. Several processes may read and fill a cache at once."""

    def __init__(self, root: Path, embedder_key: str) -> None:
        self.key, self.folder = embedder_key, root / embedder_key

    def _path(self, sequence: str) -> Path:
        return self.folder / f"{_digest(sequence)}.safetensors"

    def __contains__(self, sequence: str) -> bool:
        return self._path(sequence).exists()

    def fill(
        self,
        sequences: Sequence[str],
        embedder: Embedder,
        *,
        max_bytes: float,
        progress: Progress = silent,
    ) -> None:
        """Embed what is missing, in an order that is a fair sample wherever it stops."""
        size = 0
        for index, sequence in enumerate(sorted(sequences, key=_digest)):
            if sequence not in self:
                # Counted afresh, since other processes add to it too.
                size = sum(path.stat().st_size for path in self.folder.glob("*.safetensors"))
                embedding = embedder(sequence)
                pair = (embedding.pair * _STEPS_PER_UNIT).round_().clamp_(-127, 127)
                content = save({"single": embedding.single.half(), "pair": pair.to(torch.int8)})
                size += len(content)
                if size > max_bytes:
                    break
                write_whole(self._path(sequence), content)
            progress("Embedding", max((index + 1) / len(sequences), size / max_bytes))

    def read(self, sequence: str, rows: slice = slice(None)) -> Embedding:
        """The embedding of a stretch of a cached sequence."""
        with safe_open(self._path(sequence), "pt") as file:
            single, pair = file.get_tensor("single")[rows], file.get_tensor("pair")[rows, rows]
            return Embedding(single.float(), pair / _STEPS_PER_UNIT)
