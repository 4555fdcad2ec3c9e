"""ESM-2 (Lin et al., 2023), run one layer at a time so that its attention maps never pile up."""

import json
import platform
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional

from eigenfold_plugin.errors import EigenfoldError

REPOSITORY = "facebook/esm2_t33_650M_UR50D"
REVISION = "08e4846e537177426273712802403f7ba8261b6c"

_LETTERS = "LAGVSERTIDPKQNFYMHWCX"
_START, _END, _FIRST_LETTER = 0, 2, 4
# ESM-2 was trained with 12% of its embeddings zeroed, and expects that mean scale.
_EMBEDDING_SCALE = 0.88
# An arbitrary sequence with every amino acid in it.
_CALIBRATION = "MSKEELIAKLRELGYEVVTFDHPGADGTCVINWQRPS"


def download() -> Path:
    """Return the folder with ESM-2's files, fetching them (2.6 GB) on first use."""
    from huggingface_hub import hf_hub_download

    try:
        for name in ("config.json", "model.safetensors"):
            path = hf_hub_download(REPOSITORY, name, revision=REVISION)
    except Exception as error:  # The hub's client passes on its HTTP library's own errors.
        raise EigenfoldError(
            f"could not download {REPOSITORY} ({type(error).__name__}). Check the connection and "
            "that 2.6 GB are free, or set HF_HOME to a Hugging Face cache that holds it. "
            "A structure as input needs no download"
        ) from error
    return Path(path).parent


def tokens(sequence: str) -> list[int]:
    """A sequence in ESM-2's vocabulary, between its start and end marks."""
    return [_START, *(_FIRST_LETTER + _LETTERS.index(letter) for letter in sequence), _END]


def has_fast_int8() -> bool:
    """Whether this machine has oneDNN's int8 matrix product."""
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class _Int8Linear:
    """A linear layer with one scale for each token and one for each output channel.

    Most of an input's size is an offset that all tokens share. The first call, which is exact,
    measures that offset and moves it into the bias; later calls round only what is left.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.weight: Tensor | None = weight
        self.bias = bias

    def _calibrate(self, x: Tensor, weight: Tensor) -> Tensor:
        exact = functional.linear(x, weight, self.bias)
        self.offset, self.bias, self.weight = x[1:-1].mean(0), exact[1:-1].mean(0), None
        # Seven bits for weights: AVX2 adds two products in 16 bits, which eight would overflow.
        self.scale = weight.abs().amax(1).clamp_min(1e-12) / 63
        rounded = weight.div_(self.scale[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.zero = torch.zeros(len(weight), dtype=torch.long)
        return exact

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight is not None:
            return self._calibrate(x, self.weight)
        x = x - self.offset
        scale = x.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
        rounded = x.div_(scale).add_(128.5).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 128, self.packed, self.scale, self.zero, None,
            1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return torch.addcmul(self.bias, product, scale, out=product)


class _Layer:
    """One transformer layer. Each layer norm's gain and shift are folded into the next matrix."""

    def __init__(self, read: Callable[[str], Tensor], n_heads: int, int8: bool) -> None:
        def linear(*names: str, norm: str | None = None) -> Callable[[Tensor], Tensor]:
            weight = torch.cat([read(f"{name}.weight") for name in names])
            bias = torch.cat([read(f"{name}.bias") for name in names])
            if norm:
                bias += weight @ read(f"{norm}.bias")
                weight *= read(f"{norm}.weight")
            if int8:
                return _Int8Linear(weight, bias)
            return lambda x: functional.linear(x, weight, bias)

        parts = (f"attention.self.{part}" for part in ("query", "key", "value"))
        self.query_key_value = linear(*parts, norm="attention.LayerNorm")
        self.mix = linear("attention.output.dense")
        self.widen = linear("intermediate.dense", norm="LayerNorm")
        self.narrow = linear("output.dense")
        self.n_heads = n_heads

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        n, width = x.shape
        heads = self.query_key_value(functional.layer_norm(x, (width,)))
        heads = heads.view(n, 3, self.n_heads, -1).permute(1, 2, 0, 3)
        first, second = heads[:2].chunk(2, -1)
        half = first.shape[-1]
        angle = torch.arange(n)[:, None] * 10000 ** (-torch.arange(half) / half)
        cos, sin = angle.cos(), angle.sin()
        query, key = torch.cat([first * cos - second * sin, second * cos + first * sin], -1)
        attention = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1)
        x = x + self.mix((attention @ heads[2]).transpose(0, 1).reshape(n, width))
        x = x + self.narrow(functional.gelu(self.widen(functional.layer_norm(x, (width,)))))
        return x, attention


class Esm2:
    """An ESM-2 model, from a folder in the Hugging Face layout."""

    def __init__(self, folder: Path, *, int8: bool) -> None:
        config = json.loads((folder / "config.json").read_text())
        self.n_heads: int = config["num_attention_heads"]

        def reader(prefix: str) -> Callable[[str], Tensor]:
            def read(name: str) -> Tensor:
                # Opened for each tensor, so that the file's pages do not all stay resident.
                with safe_open(folder / "model.safetensors", "pt") as file:
                    return file.get_tensor(prefix + name)

            return read

        read = reader("esm.")
        self._embedding = read("embeddings.word_embeddings.weight") * _EMBEDDING_SCALE
        self._layers = []
        x = self._embedding[tokens(_CALIBRATION)]
        for index in range(config["num_hidden_layers"]):
            layer = _Layer(reader(f"esm.encoder.layer.{index}."), self.n_heads, int8)
            if int8:
                x, _ = layer(x)
            self._layers.append(layer)

    @torch.no_grad()
    def __call__(self, sequence: str, on_attention: Callable[[int, Tensor], None]) -> Tensor:
        """Return the last hidden state, (residues, width), normalised with no gain or shift.

        `on_attention` gets each layer's index and its maps, (heads, residues, residues).
        """
        x = self._embedding[tokens(sequence)]
        for index, layer in enumerate(self._layers):
            x, attention = layer(x)
            on_attention(index, attention[:, 1:-1, 1:-1])
        return functional.layer_norm(x[1:-1], x.shape[1:])
