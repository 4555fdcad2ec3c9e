"""Reading a user's text file."""

import csv
import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from eigenfold_plugin._runtime.errors import InputError

MAX_BYTES, MAX_LINES = 250_000_000, 5_000_000


def suffix(path: Path) -> str:
    """The extension that names the format, in lower case and without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    """The file's name without its extensions."""
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def read_text(path: Path) -> str:
    """The text of a file, gzipped or not. Bytes that are not UTF-8 turn into U+FFFD."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: over {MAX_BYTES // 10**6} MB of text, which is the limit")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: over {MAX_LINES:,} lines, which is the limit")
    text = text.rstrip("\0")  # MMseqs2 ends each alignment with one.
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    if text.count("\0") > text.count("\n\0>"):
        raise InputError(f"{path}: this is binary or UTF-16, not UTF-8 text")
    return text


def read_rows(path: Path) -> list[dict[str, str]]:
    """The rows of a CSV file, by the names in its header."""
    return list(csv.DictReader(read_text(path).splitlines()))


def read_json(path: Path) -> Any:
    """The value in a JSON file, gzipped or not."""
    content = read_text(path)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
