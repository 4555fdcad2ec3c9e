"""FASTA files."""

import re
from pathlib import Path

from eigenfold_plugin.errors import InputError
from eigenfold_plugin.io.text import read_text, stem


def _safe_name(header: str) -> str:
    """A header's first word, cut down to what is safe as a folder's name."""
    word = next(iter(header.split()), "")
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", word)[:80].strip("._-")


def read_fasta(path: Path) -> dict[str, str]:
    """The records' raw text, under names that differ even on a case-blind file system."""
    records: list[tuple[str, list[str]]] = []
    for line in map(str.strip, read_text(path).split("\n")):
        if line.startswith(">"):
            records.append((line[1:], []))
        elif line and not line.startswith((";", "#")):
            if not records:
                records.append(("", []))
            records[-1][1].append(line)
    if not records:
        raise InputError(f"{path}: found no sequence")

    sequences: dict[str, str] = {}
    taken: set[str] = set()
    for place, (header, lines) in enumerate(records, 1):
        name = _safe_name(header) or _safe_name(stem(path)) or "sequence"
        while name.lower() in taken:
            name = f"{name}_{place}"
        taken.add(name.lower())
        sequences[name] = "".join(lines)
    return sequences
