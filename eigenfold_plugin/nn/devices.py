"""Where the language model and the trunk run. Everything else runs on the CPU."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from eigenfold_plugin._runtime.errors import InputError

CPU = torch.device("cpu")


def chosen(name: str) -> torch.device:
    """The device called "cpu", "cuda" or "cuda:N". "auto" is CUDA where there is any.

    Under `torchrun`, each process of a machine takes the next GPU.
    """
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not count):
        return CPU
    index = int(name.partition(":")[2] or int(os.environ.get("LOCAL_RANK", 0)) % max(count, 1))
    if index >= count:
        raise InputError(f"there is no device {name}: torch finds {count} CUDA device(s)")
    return torch.device("cuda", index)


def on(device: torch.device) -> AbstractContextManager:
    """Make new tensors on `device`."""
    return nullcontext() if device == torch.get_default_device() else device


def mixed_precision(device: torch.device, enabled: bool) -> AbstractContextManager:
    """Multiply matrices in bfloat16, if `enabled` and the hardware has it. Emulating it is slow."""
    if not enabled:
        return nullcontext()
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device == CPU and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16) if is_native else nullcontext()


@contextmanager
def one_thread() -> Iterator[None]:
    """For the small networks, whose rounding would else depend on the number of threads."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def moved[T](tensors: T, device: torch.device) -> T:
    """A dataclass of tensors, on `device`."""
    record: Any = tensors
    return type(record)(
        *(getattr(record, each.name).to(device) for each in dataclasses.fields(record))
    )
