"""Files of sequences: FASTA, CSV, AlphaFold 3's jobs, and the query of an alignment."""

import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from eigenfold_plugin.errors import InputError, one_line
from eigenfold_plugin.io.text import read_text, stem, suffix

_SEQUENCE_COLUMNS, _NAME_COLUMNS = ("seqres", "sequence"), ("name", "id")
_MOST_COPIES = 1000  # Far past what can be folded, so that is refused by its length.


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:80].strip("._-")


def folder_names(wanted: Iterable[str], fallback: str) -> list[str]:
    """Names cut down to what is safe for a folder, and different even if case is ignored."""
    names: dict[str, str] = {}
    for place, each in enumerate(wanted, 1):
        name = _safe(each) or _safe(fallback) or "target"
        while name.lower() in names:
            name = f"{name}_{place}"
        names[name.lower()] = name
    return list(names.values())


def _fasta_records(text: str) -> list[tuple[str, str]]:
    """Each header's first word, and its text."""
    records: list[tuple[str, list[str]]] = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith(">"):
            records.append((next(iter(line[1:].split()), ""), []))
        elif line and not line.startswith((";", "#")):
            if not records:
                records.append(("", []))
            records[-1][1].append(line)
    return [(name, "".join(lines)) for name, lines in records]


def _fasta(path: Path) -> list[tuple[str, str]]:
    return _fasta_records(read_text(path))


def _table(path: Path) -> list[tuple[str, str]]:
    """The rows under the first that has a sequence column, whatever parts its cells."""
    text = read_text(path)
    for delimiter in ",;\t":
        try:
            rows = [
                [cell.strip() for cell in row]
                for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            ]
        except csv.Error as error:
            raise InputError(f"{path}: not a valid table: {error}") from None
        for start, row in enumerate(rows, 1):
            header = [cell.lower() for cell in row]
            if column := next((each for each in _SEQUENCE_COLUMNS if each in header), None):
                name = next((each for each in _NAME_COLUMNS if each in header), "")
                entries = (
                    dict(zip(header, each, strict=False)) for each in rows[start:] if each != row
                )
                found = ((each.get(name, ""), each.get(column, "")) for each in entries)
                return [each for each in found if any(each)]
    raise InputError(f"{path} has no column named seqres or sequence")


def _stockholm_records(text: str) -> list[tuple[str, str]]:
    rows = defaultdict[str, str](str)
    for name, part in re.findall(r"^([^#\s]\S*) +(\S+) *$", text.split("\n//")[0], re.MULTILINE):
        rows[name] += part
    return list(rows.items())


def _query_of_alignment(path: Path) -> list[tuple[str, str]]:
    text = read_text(path).expandtabs(1)
    records = (_stockholm_records if text.startswith("# STOCKHOLM") else _fasta_records)(text)
    # HH-suite puts rows of secondary structure first.
    name, row = next((each for each in records if not each[0].startswith(("ss_", "sa_"))), ("", ""))
    query, chains = re.sub(r"[-.]", "", row), list[str]()
    # ColabFold's first line has the lengths and copies of a complex's chains.
    if layout := re.match(r"#([\d,]+) ([\d,]+)\s", text):
        lengths, copies = (map(int, re.findall(r"\d+", each)) for each in layout.groups())
        for length, count in zip(lengths, copies, strict=False):
            chains, query = chains + [query[:length]] * min(count, _MOST_COPIES), query[length:]
    return [(name, ":".join(filter(None, [*chains, query])))]


def _job_chains(entry: dict[str, Any], path: Path) -> list[str]:
    ((kind, chain),) = entry.items()
    if kind not in ("protein", "proteinChain"):
        beyond = f"a {kind} entry"
    else:
        beyond = next((key for key in ("modifications", "glycans") if chain.get(key)), "")
    if beyond:
        raise InputError(
            f"{path}: only plain protein chains can be folded here, and this has {beyond}; "
            "give a predicted structure of the whole system instead"
        )
    copies = len(chain["id"]) if isinstance(chain.get("id"), list) else chain.get("count", 1)
    return [chain["sequence"]] * min(copies, _MOST_COPIES)


def _jobs(path: Path) -> list[tuple[str, str]]:
    """AlphaFold 3's jobs: one in the program's dialect, or a list in the server's."""
    try:
        jobs = json.loads(read_text(path))
        return [
            (
                str(job.get("name", "")),
                ":".join(each for entry in job["sequences"] for each in _job_chains(entry, path)),
            )
            for job in (jobs if isinstance(jobs, list) else [jobs])
        ]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is no AlphaFold 3 job: {one_line(error)}") from None


ALIGNMENTS = (".a3m", ".a2m", ".afa", ".sto", ".stockholm")
_READERS: dict[str, Callable[[Path], list[tuple[str, str]]]] = {
    **dict.fromkeys((".fasta", ".fa", ".faa", ".fas", ".seq", ".txt"), _fasta),
    **dict.fromkeys((".csv", ".tsv"), _table),
    ".json": _jobs,
    **dict.fromkeys(ALIGNMENTS, _query_of_alignment),
}
SUFFIXES = tuple(_READERS)


def read_sequences(path: Path) -> dict[str, str]:
    """Each record's raw text, under a name that can be a folder's."""
    if not (records := _READERS.get(suffix(path), _fasta)(path)):
        raise InputError(f"{path}: found no sequence")
    names, texts = zip(*records, strict=True)
    return dict(zip(folder_names(names, stem(path)), texts, strict=True))
