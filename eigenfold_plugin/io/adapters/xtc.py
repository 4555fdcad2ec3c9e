"""A run's frames as an XTC file. Positions are (frames, atoms, 3), in Å.

MDAnalysis takes longer to import than most runs take to read and score, so biotraj reads them.
But biotraj opens only ASCII paths, and writes only to 0.01 Å.
"""

import itertools
from pathlib import Path

import numpy as np

_STEPS_PER_NANOMETRE = 10_000


def write_xtc(path: Path, positions: np.ndarray) -> None:
    """Write frames to 0.001 Å, with no box."""
    from MDAnalysis.lib.formats.libmdaxdr import XTCFile

    try:
        with XTCFile(str(path), "w") as file:
            for step, frame in enumerate(positions):
                file.write(frame / 10, np.zeros((3, 3)), step, step, _STEPS_PER_NANOMETRE)
    except OSError as error:  # The XTC library loses the system's own reason.
        raise OSError(f"could not write the frames ({error}); is the disk full?") from error


def read_xtc(path: Path, count: int) -> np.ndarray:
    """Read the first `count` frames, or all if there are fewer."""
    if str(path).isascii():
        from biotraj import XTCTrajectoryFile

        with XTCTrajectoryFile(str(path)) as file:
            frames = file.read(count)[0]
    else:
        from MDAnalysis.lib.formats.libmdaxdr import XTCFile

        with XTCFile(str(path)) as file:
            shape = np.dtype((np.float32, (file.n_atoms, 3)))
            frames = np.fromiter((each.x for each in itertools.islice(file, count)), shape)
    frames *= 10
    return frames
