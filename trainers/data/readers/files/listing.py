"""Finds a dataset's files, and what stands in for files: links, and Git LFS pointers."""

import mimetypes
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from trainers.data.dataset import DataError
from trainers.data.readers.account import line

PARQUET = (".parquet", ".pq")
DELIMITED = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
JSON_LINES = (".jsonl", ".ndjson", ".jsonl.gz", ".ndjson.gz")


def is_stray(name: str) -> bool:
    """Returns whether a file was left behind by a file manager, archiver, notebook or spreadsheet."""
    return name.startswith((".", "~$", "__MACOSX", "@eaDir"))


def has_suffix(file: Path, suffixes: Iterable[str]) -> bool:
    return file.name.lower().endswith(tuple(suffixes))


@dataclass
class Listing:
    root: Path
    files: list[Path] = field(default_factory=list)
    empty: list[Path] = field(default_factory=list)  # folders
    ignored: set[str] = field(default_factory=set)  # the entries of `ignore` that named a file or folder

    def of_kind(self, suffixes: Iterable[str]) -> list[Path]:
        return [file for file in self.files if has_suffix(file, suffixes)]

    def passed_over(self, used: Iterable[Path]) -> list[str]:
        """Returns the account's lines on unused files. A wholly unused folder is listed as one entry."""
        needed = {file.parts for file in used}
        needed |= {parts[:end] for parts in {parts[:-1] for parts in needed} for end in range(len(parts) + 1)}
        start, unused = len(self.root.parts), set[str]()
        for path, ending in [(file, "") for file in self.files] + [(folder, "/") for folder in self.empty]:
            parts = path.parts
            if parts not in needed:
                end = next(end for end in range(start + 1, len(parts) + 1) if parts[:end] not in needed)
                unused.add("/".join(parts[start:end]) + ("/" if end < len(parts) else ending))
        folders_first = sorted(unused, key=lambda name: (not name.endswith("/"), name))
        return line("Files not used", folders_first) + line("Files ignored", sorted(self.ignored))


def listing(root: Path, ignore: Collection[str] = ()) -> Listing:
    """Lists all files under a folder. `ignore` holds names, or paths from the root."""
    found, entries = Listing(root), {entry.rstrip("/"): entry for entry in ignore}

    def wanted(folder: Path, name: str) -> bool:
        path = (folder / name).relative_to(root).as_posix() if entries else name
        matches = {entries[text] for text in (name, path) if text in entries}
        found.ignored |= matches
        return not matches and not is_stray(name)

    def visit(folder: Path, above: tuple[Path, ...]) -> None:
        if (real := folder.resolve()) in above:
            raise _bad_link(folder, root, "a folder that holds the link itself")
        with os.scandir(folder) as scan:
            inside = [entry for entry in scan if wanted(folder, entry.name)]
        if not inside and above:
            found.empty.append(folder)
        for entry in sorted(inside, key=lambda entry: entry.name):
            path = folder / entry.name
            # A missing file is noticed when it is read. A missing folder would go unnoticed.
            if entry.is_symlink() and not path.exists() and not mimetypes.guess_type(path.name)[0]:
                raise _bad_link(path, root, "which is not there")
            if entry.is_dir():
                visit(path, (*above, real))
            else:
                found.files.append(path)

    visit(root, ())
    return found


def _bad_link(link: Path, root: Path, problem: str) -> DataError:
    target = link.readlink() if link.is_symlink() else link.resolve()
    return DataError(
        f"{link} is a link to {target}, {problem}. "
        f"Correct it, or leave it out with `benchmark.ignore: [{link.relative_to(root)}]`."
    )


def files_under(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    return listing(folder).of_kind(suffixes) if folder.is_dir() else []


def subfolders(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.is_dir() and not is_stray(each.name))


def refuse_shared_files(train: Iterable[Path], test: Iterable[Path]) -> None:
    """Raises if a symbolic or hard link puts one file in both the training and the test data."""

    def identity(file: Path) -> object:
        status = file.stat()
        # Some network file systems have no inode numbers.
        return (status.st_dev, status.st_ino) if status.st_ino else file.resolve()

    trained = {identity(file): file for file in train}
    if shared := [(trained[key], file) for file in test if (key := identity(file)) in trained]:
        raise DataError(
            f"{shared[0][0]} is training data and {shared[0][1]} is test data, but they are one file, "
            f"as through a link ({len(shared):,} such in all). Remove one, or list it in benchmark.ignore."
        )


def refuse_pointer(name: object, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs.github.com/spec/"):
        raise DataError(f"{name} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.")


def refuse_pointer_file(path: Path) -> None:
    with path.open("rb") as file:
        refuse_pointer(path, file.read(64))
