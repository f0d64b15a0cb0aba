"""Atomic file writes, content digests, and the guard on a verb's output directory."""

import csv
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypedDict

from gleason.errors import OutputError
from gleason.path_types import StrPath

Verb = Literal[
    "inspect",
    "extract",
    "train",
    "compare",
    "evaluate",
    "grade",
    "demo",
    "adapt",
    "suggest",
    "export",
]

LOCK_NAME = ".gleason-lock"
MANIFEST_NAME = ".gleason-outputs.json"

# The paths that each verb replaces or deletes, relative to its output directory.
VERB_OUTPUTS: dict[Verb, tuple[str, ...]] = {
    "inspect": ("slides.csv", "report.html", "overlays"),
    "extract": ("slides.csv",),
    "train": (
        *("report.html", "metrics.json", "predictions.csv", "splits.csv", "run.json"),
        *("suspect_labels.csv", "model.safetensors", "checkpoints/memory", "figures"),
    ),
    "compare": ("report.html", "comparison.csv", "metrics.json", "checkpoints/memory", "figures"),
    "evaluate": ("report.html", "metrics.json", "comparison.csv", "figures"),
    "grade": (
        *("report.html", "grades.csv", "cases.csv", "corrections.csv"),
        *("reports/slides", "reports/cases", "reports/worklist.json"),
        *("provenance.json", "corrections-history.jsonl"),
    ),
    "adapt": ("report.html", "metrics.json", "predictions.csv", "model.safetensors", "figures"),
    "suggest": ("suggestions.csv",),
    "export": ("exports.csv", "dicom"),
    "demo": ("labels.csv", "new-labels.csv", "slides", "new-slides"),
}

# The files whose digests the manifest records. Release 0.2.0 wrote no manifest, so its files are
# recognised by these patterns for their first bytes.
_GRADE_HEADER = rb"slide_id,status,message,isup_grade,p0,[\w,]+,pattern5_mm2"
_DEMO_LABELS = rb"slide_id,case_id,isup_grade,gleason_score\r\nsynthetic-"
_TRACKED_FILE_SIGNATURES = {
    "report.html": rb"(?s)<!doctype html>.* \xc2\xb7 gleason</title>",
    "slides.csv": rb"slide_id,status,message,mpp,tissue_mm2,tiles,ink_mm2,\w+,unreadable_mm2\r\n",
    "grades.csv": _GRADE_HEADER + rb"\r\n",
    "predictions.csv": _GRADE_HEADER + rb",fold\r\n",
    "cases.csv": rb"case_id,status,isup_grade,gleason_score,basis,[\w,]+,not_graded,review\r\n",
    "suggestions.csv": rb"slide_id,rank,reason\r\n",
    "provenance.json": rb'\{\n  "version": "[^"\n]+",\n  "date":',
    "splits.csv": rb"slide_id,group(,fold_\d+)+\r\n",
    "suspect_labels.csv": rb"slide_id,rank,label_grade,predicted_grade,label_probability\r\n",
    "comparison.csv": rb"method,[\w,]*qwk[\w,]*\r\n",
    "metrics.json": rb'\{\n  "qwk": [^\n]*\n  "linear_kappa":',
    "run.json": rb'\{"model":"model.safetensors"',
    "labels.csv": _DEMO_LABELS,
    "new-labels.csv": _DEMO_LABELS,
}
# Glob patterns that show which verb of release 0.2.0 wrote a directory, in order of precedence.
_VERB_EVIDENCE: dict[Verb, tuple[str, ...]] = {
    "demo": ("slides/synthetic-01.tiff",),
    "grade": ("reports/worklist.json", "reports/slides/*/viewer.json", "viewer.json"),
    "compare": ("comparison.csv",),
    "train": ("run.json", "splits.csv", "checkpoints/memory"),
    "evaluate": ("metrics.json",),
    "extract": ("*.h5",),
    "inspect": ("overlays/*.jpg",),
}
_OUTPUTS_SINCE_0_3 = ("figures",)
_SIGNATURE_BYTES = 4096
_PARTIAL_SUFFIX = ".gleason-partial"
_FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r]")
_DIGEST_BLOCK_BYTES = 1 << 16


class _ManifestEntry(TypedDict):
    """The owner of an output path. `digests` holds the contents that a tracked file may have."""

    verb: Verb
    digests: list[str]


_Manifest = dict[str, _ManifestEntry]


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Replace `path` atomically, creating its parent directory.

    In a directory that `claim_output_directory` guards, the new content is recorded first, so
    the file is recognised after a kill at any point.

    Raises:
        OutputError: The file cannot be written, or gleason did not write its current content.
    """
    if path.name in _TRACKED_FILE_SIGNATURES:
        _record_content(path, content)
    partial_path = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(
            f"{path}: cannot be written ({error.strerror}). Fix that and run the command again."
        ) from error


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8 with `write_bytes`."""
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, value: object) -> None:
    """Write `value` as indented JSON with `write_bytes`. NaN raises ValueError."""
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a table with `write_bytes`, escaping text that a spreadsheet would run as a formula.

    Args:
        path: The CSV file.
        columns: The header. Other keys of a row are ignored.
        rows: The values by column name. None and missing keys give empty cells.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(row.get(column)) for column in columns] for row in rows)
    write_text(path, buffer.getvalue())


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophe that `write_csv` puts before a formula-like text."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PATTERN.match(cell) else cell


def resolve_file(path: StrPath, name: str) -> Path:
    """Return `path / name` if `path` is a directory, and `path` otherwise."""
    return Path(path, name) if Path(path).is_dir() else Path(path)


def compute_file_digest(paths: Iterable[Path]) -> str:
    """Hash each file's size and five blocks of it, which takes constant time per file.

    Returns:
        24 hexadecimal digits that do not depend on the files' names or timestamps.

    Raises:
        OSError: A file cannot be read.
    """
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for quarter in range(5):
                file.seek(max(0, size - _DIGEST_BLOCK_BYTES) * quarter // 4)
                digest.update(file.read(_DIGEST_BLOCK_BYTES))
    return digest.hexdigest()[:24]


def compute_value_digest(value: object) -> str:
    """Return 16 hexadecimal digits that identify a JSON-serialisable value."""
    return _hash_content(json.dumps(value, sort_keys=True).encode())


def _hash_content(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it. The operating system releases the lock after a kill.

    If the body raises, a lock file that this call created is removed, and so are the
    directories that it created if they are empty.

    Raises:
        OutputError: Another process holds the lock, or the directory cannot be written.
    """
    from filelock import FileLock, Timeout

    lock_path = directory / LOCK_NAME
    lock = FileLock(lock_path, blocking=False)
    try:
        created_paths = [path for path in (lock_path, *lock_path.parents) if not path.exists()]
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise OutputError(
            f"{directory}: another run is writing here. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise OutputError(f"{directory}: cannot be written ({error.strerror}).") from error
    try:
        for partial_path in directory.glob(f".*{_PARTIAL_SUFFIX}"):
            partial_path.unlink(missing_ok=True)
        yield
    except Exception:
        with suppress(OSError):
            for path in created_paths:
                (path.unlink if path == lock_path else path.rmdir)()
        raise
    finally:
        lock.release()


@contextmanager
def claim_output_directory(
    directory: Path, verb: Verb, *, inputs: Iterable[StrPath | None] = ()
) -> Iterator[None]:
    """Lock `directory`, and check that `verb` would replace nothing but its own earlier output.

    If the body raises before it has written an output, the directory is left as it was found.

    Args:
        directory: The value of `--out`.
        verb: The key of `VERB_OUTPUTS` that lists the paths to be written.
        inputs: The paths that the run reads. None and paths that do not exist are ignored.

    Raises:
        OutputError: An output path holds an input, another verb's output or a file that gleason
            did not write; or `lock_directory` failed.
    """
    outputs = [directory / name for name in VERB_OUTPUTS[verb]]
    _check_inputs(outputs, inputs, verb)
    was_locked = os.path.lexists(directory / LOCK_NAME)
    with lock_directory(directory):
        stored = _read_manifest(directory)
        manifest = _reserve_outputs(directory, verb, stored, was_locked)
        if manifest != stored:
            write_json(directory / MANIFEST_NAME, manifest)
        occupied = list(map(_is_occupied, outputs))
        try:
            yield
        except Exception:
            is_unchanged = occupied == list(map(_is_occupied, outputs))
            if manifest != stored and is_unchanged and manifest == _read_manifest(directory):
                if stored is None:
                    (directory / MANIFEST_NAME).unlink()
                else:
                    write_json(directory / MANIFEST_NAME, stored)
            raise


def check_output_directory(directory: Path, verb: Verb) -> None:
    """Raise the `OutputError` that `verb` would meet for the files in `directory`. Read-only."""
    was_locked = os.path.lexists(directory / LOCK_NAME)
    _reserve_outputs(directory, verb, _read_manifest(directory), was_locked)


def _reserve_outputs(
    directory: Path, verb: Verb, stored: _Manifest | None, was_locked: bool
) -> _Manifest:
    """Return the manifest in which `verb` owns all of its outputs, or raise `OutputError`."""
    manifest = dict(stored or _infer_manifest(directory, verb, was_locked))
    for name in VERB_OUTPUTS[verb]:
        if _is_occupied(directory / name):
            _check_owner(directory / name, manifest.get(name), verb)
        elif name not in manifest or manifest[name]["verb"] != verb:
            manifest[name] = {"verb": verb, "digests": []}
    return manifest


def _check_inputs(outputs: Sequence[Path], inputs: Iterable[StrPath | None], verb: Verb) -> None:
    """Compare by inode, which sees through links and case-insensitive file systems."""
    output_ids = {_get_file_id(output) for output in outputs} - {None}
    for path in (Path(value) for value in inputs if value and output_ids):
        resolved = Path(os.path.realpath(path))
        if output_ids.intersection(map(_get_file_id, (resolved, *resolved.parents))):
            raise OutputError(
                f"{path}: is an input, and `{verb}` would write over it. Choose another --out."
            )


def _get_file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _is_occupied(path: Path) -> bool:
    if path.is_dir() and not path.suffix:
        with os.scandir(path) as entries:
            return any(entries)
    return os.path.lexists(path)


def _check_owner(path: Path, entry: _ManifestEntry | None, verb: Verb) -> None:
    if entry is None:
        raise OutputError(
            f"{path}: already exists, and is not an output of `gleason {verb}`. "
            "Move it, or choose another --out."
        )
    if entry["verb"] != verb:
        raise OutputError(
            f"{path}: is an output of `gleason {entry['verb']}`, and `{verb}` would write over "
            "it. Choose another --out."
        )
    if path.name in _TRACKED_FILE_SIGNATURES and _hash_file(path) not in entry["digests"]:
        raise OutputError(
            f"{path}: was edited or replaced after gleason wrote it. "
            "Move or rename it, or choose another --out."
        )


def _hash_file(path: Path) -> str:
    try:
        return _hash_content(path.read_bytes())
    except OSError as error:
        raise OutputError(f"{path}: cannot be read ({error.strerror}).") from error


def _record_content(path: Path, content: bytes | memoryview) -> None:
    """Let the manifest accept both the current content of `path` and its replacement."""
    manifest = _read_manifest(path.parent)
    if manifest is None or (entry := manifest.get(path.name)) is None:
        return
    digests = {_hash_content(content)}
    if os.path.lexists(path):
        _check_owner(path, entry, entry["verb"])
        digests.add(_hash_file(path))
    if not digests.issubset(entry["digests"]):
        entry["digests"] = sorted(digests)
        write_json(path.parent / MANIFEST_NAME, manifest)


def _read_manifest(directory: Path) -> _Manifest | None:
    """Return None if the manifest is absent or damaged."""
    try:
        return {
            name: {"verb": entry["verb"], "digests": list(entry["digests"])}
            for name, entry in json.loads((directory / MANIFEST_NAME).read_bytes()).items()
        }
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None


def _infer_manifest(directory: Path, claiming_verb: Verb, was_locked: bool) -> _Manifest:
    """Attribute the files of a directory without a manifest, as release 0.2.0 wrote them."""
    verbs = [
        verb
        for verb, patterns in _VERB_EVIDENCE.items()
        if any(_is_recognised(path) for pattern in patterns for path in directory.glob(pattern))
    ]
    if _is_recognised(directory / "slides.csv"):
        verbs.append("inspect" if _is_recognised(directory / "report.html") else "extract")
    elif "inspect" in verbs and not was_locked:  # Any program might write overlays/*.jpg.
        verbs.remove("inspect")
    manifest: _Manifest = {}
    for verb in (*verbs, claiming_verb):
        for name in VERB_OUTPUTS[verb]:
            path, is_tracked = directory / name, name in _TRACKED_FILE_SIGNATURES
            is_attributable = is_tracked or (verb in verbs and name not in _OUTPUTS_SINCE_0_3)
            if name not in manifest and is_attributable and _is_recognised(path):
                manifest[name] = {"verb": verb, "digests": [_hash_file(path)] if is_tracked else []}
    return manifest


def _is_recognised(path: Path) -> bool:
    """Return whether `path` exists and, if it is a tracked file, starts with its signature."""
    if (signature := _TRACKED_FILE_SIGNATURES.get(path.name)) is None:
        return path.exists()
    try:
        with path.open("rb") as file:
            return re.match(signature, file.read(_SIGNATURE_BYTES)) is not None
    except OSError:
        return False
