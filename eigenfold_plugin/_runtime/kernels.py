"""Compiled kernels, and running them on all cores."""

import functools
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

logger = logging.getLogger(__name__)

Vector = tuple[float, float, float]


def _has_cache_index(dispatcher: Any) -> bool:
    folder, function = dispatcher.stats.cache_path, dispatcher.py_func
    stem = f"{Path(function.__code__.co_filename).stem}.{function.__name__}"
    return folder is not None and any(Path(folder).glob(f"{stem}-*.nbi"))


@functools.cache
def _announce_compiling() -> None:
    """Say once why the first run is slow, to a person at a terminal."""
    if sys.stderr.isatty():
        logger.info("Compiling for this machine. This takes 10 to 20 s, and later runs skip it.")


class _Kernel:
    """A Numba function that is made at its first use, so that other jobs need not import Numba."""

    _lock = threading.Lock()

    def __init__(self, function: Callable, **options: bool) -> None:
        self._function, self._options, self._made = function, options, None

    @property
    def _dispatcher(self) -> Any:
        with self._lock:
            if self._made is None:
                import numba

                jit: Any = functools.partial(
                    numba.njit, self._function, fastmath=True, error_model="numpy"
                )
                try:
                    self._made = jit(**self._options)
                except RuntimeError:  # Numba found no folder that it can write its cache to.
                    self._made = jit(**self._options | {"cache": False})
        return self._made

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self._dispatcher
        if not dispatcher.overloads and not _has_cache_index(dispatcher):
            _announce_compiling()
        return dispatcher(*arguments)


compiled = functools.partial(_Kernel, cache=True, nogil=True)
inlined = functools.partial(_Kernel, forceinline=True)


@inlined
def between(points: np.ndarray, i: int, j: int) -> Vector:
    """The vector from row i to row j."""
    return points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    """a · b."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    """a × b."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def add(rows: np.ndarray, i: int, scale: float, vector: Vector) -> None:
    """rows[i] += scale * vector."""
    rows[i, 0] += scale * vector[0]
    rows[i, 1] += scale * vector[1]
    rows[i, 2] += scale * vector[2]


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small products. NumPy and SciPy each have threads that spin and starve others."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _count_threads() -> int:
    """As many as Numba would use, which is too slow to import just to ask."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count() or 1)


def in_threads[T](jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Yield the jobs' results in order. Only a few jobs are drawn ahead, to keep memory flat."""
    n_threads = _count_threads()
    with ThreadPoolExecutor(n_threads) as pool:
        running: deque[Future[T]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            if len(running) > 2 * n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
