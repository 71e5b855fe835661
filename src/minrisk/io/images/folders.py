"""Finds the images among some files and folders, and the labels that their subfolders give."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from minrisk.io.tables.folders import natural_order
from minrisk.runtime.errors import ON_COMMAND_LINE, counted, listing, option
from minrisk.runtime.warning import warn

# Pillow cannot open the last two lines' formats. They are listed so as to be named, not skipped.
SUFFIX = re.compile(
    r"\.(a?png|jpe?g|jpe|jfif|mpo|gif|bmp|dib|tiff?|webp|avif|p[bgpnf]m|jp2|j2k|tga|pcx|qoi|psd"
    r"|hei[cf]|hif|jxl|svg|exr|dcm|xcf"
    r"|dng|cr[23]|nef|arw|raf|orf|rw2)",
    re.IGNORECASE,
)
# What archivers, file servers and Windows leave behind, beside names that start with a dot.
SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?|dev|eval)(set|data)?(?![a-z])"
)


@dataclass(frozen=True)
class ImageFile:
    """`folders` lie between it and the folder that holds all. `name` is for the user."""

    path: Path
    name: str
    folders: tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    files: list[ImageFile]
    root: Path
    # Whether the user gave each file, so that none may be left out.
    is_explicit: bool


def count_images(paths: Sequence[Path]) -> tuple[int, int]:
    """How many of the files there are images by their names, and how many are not."""
    found = [_is_image(file) for path in paths for file in _walk(path, ())]
    return sum(found), len(found) - sum(found)


def list_images(paths: Sequence[Path]) -> Listing:
    """Paths keep their order, and a folder's files are in natural order: 2.png before 10.png."""
    from minrisk.io.images.decoding import is_image

    for path in paths:
        path.stat()  # A path that does not exist is no stray file.
    is_explicit, is_folder = not any(map(Path.is_dir, paths)), len(paths) == 1 and paths[0].is_dir()
    parents = [_absolute(path if is_folder else path.parent) for path in paths]
    root, files = Path(os.path.commonpath(parents)), []
    # A shell's * brings stray files along, and a list in Python does not.
    takes_all = is_explicit and (len(paths) == 1 or not ON_COMMAND_LINE.get())
    for path in paths:
        for file in _walk(path, ()):
            if takes_all or _is_image(file) or (not file.suffix and is_image(file)):
                within = _absolute(file).relative_to(root)
                folders = tuple(
                    unicodedata.normalize("NFC", _text(one)) for one in within.parts[:-1]
                )
                files.append(
                    ImageFile(file, _text((within if is_folder else file).as_posix()), folders)
                )
    if not files:
        raise ValueError(f"There are no images in {listing(map(str, paths))}.")
    return Listing(files, paths[0] if is_folder else root, is_explicit)


def with_labels(
    found: Listing, classes: Collection[str], label_depth: int | None
) -> tuple[list[ImageFile], list[str] | None]:
    """The files that have a label, and theirs. If none has, all files, and None.

    A label is the name of the topmost subfolder. A lone folder around the others, as unpacking an
    archive leaves, does not count unless it is one of a model's `classes`. A `label_depth`
    says which subfolder it is, counted from 1.
    """
    files, root, depth = found.files, found.root, (label_depth or 1) - 1
    while True:
        inside = [file for file in files if len(file.folders) > depth]
        labels = list(dict.fromkeys(file.folders[depth] for file in inside))
        is_wrapped = len(labels) == 1 and all(len(file.folders) > depth + 1 for file in inside)
        if label_depth or not is_wrapped or labels[0] in classes:
            break
        root, depth = root / labels[0], depth + 1
    loose = [file.name for file in files if len(file.folders) <= depth]
    if label_depth and not inside:
        raise ValueError(f"No image lies as deep as {option('label_depth', label_depth)} says.")
    if not inside or (loose and found.is_explicit):
        return files, None
    if not label_depth:
        _refuse_ambiguous(root, [label for label in labels if label not in classes], inside, depth)
    if loose:
        fault = (
            f"No subfolder gives a label to {counted(len(loose), 'image')}: {listing(loose, 3)}."
        )
        if len(labels) < 2 or len(loose) >= len(inside):
            raise ValueError(f"{fault} Move each into its class's folder.{_without_labels()}")
        warn(f"{fault} Those are left out.")
    if not depth and not found.is_explicit:
        _warn_of_empty_classes(root)
    return inside, [file.folders[depth] for file in inside]


def _refuse_ambiguous(root: Path, labels: list[str], files: list[ImageFile], depth: int) -> None:
    """A split's name alone may be a class, as "train" is beside "bus"."""
    splits = [label for label in labels if SPLIT.search(label.lower())]
    inner = {label: set[str]() for label in labels}
    for file in files:
        inner.get(file.folders[depth], set()).update(file.folders[depth + 1 : depth + 2])
    holds_classes = any(len(inner[label]) > 1 for label in splits)
    roles = {found[1][:2] for label in splits if (found := SPLIT.search(label.lower()))}
    if len(roles) > 1 and (holds_classes or len(splits) == len(labels)):
        training = next((label for label in splits if "train" in label.lower()), splits[0])
        first, other = root / training, root / next(one for one in splits if one != training)
        remedy = f"Give one of them, such as {first}"
        remedy += f", and to score a fit on another, --test {other}" * ON_COMMAND_LINE.get()
        raise ValueError(
            f"The folders {listing(splits)} are parts of the data, and not its classes. "
            f"{remedy}.{_without_labels()}"
        )
    if len(labels) > 1 and len(shared := set.intersection(*inner.values())) > 1:
        raise ValueError(
            f"Each of the folders {listing(labels)} holds the folders {listing(sorted(shared))}. "
            f"Give {option('label_depth', depth + 1)} if the outer ones are the classes, or "
            f"{option('label_depth', depth + 2)} if the inner ones are."
        )


def _without_labels() -> str:
    return "" if ON_COMMAND_LINE.get() else " To read all without labels, pass labels=False."


def _warn_of_empty_classes(root: Path) -> None:
    folders = [path for path in _entries(root) if path.is_dir()]
    is_used = (
        any(_is_image(file) or not file.suffix for file in _walk(one, ())) for one in folders
    )
    if empty := [one.name for one, used in zip(folders, is_used, strict=True) if not used]:
        warn(f"These folders hold no images, so they are no classes: {listing(empty)}.")


def _walk(path: Path, around: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, unless they lead back to a folder `around` them."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in around:
        for entry in _entries(path):
            yield from _walk(entry, (*around, real))


def _entries(folder: Path) -> list[Path]:
    shown = (p for p in folder.iterdir() if p.name[0] != "." and p.name not in SYSTEM_FOLDERS)
    return sorted(shown, key=lambda path: natural_order(path.name))


def _is_image(path: Path) -> bool:
    return bool(SUFFIX.fullmatch(path.suffix))


def _absolute(path: Path) -> Path:
    """Links are not resolved, since a link's label is that of the folder that it lies in."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _text(name: str) -> str:
    """A file's name may hold bytes that are no UTF-8, which no table could."""
    return os.fsencode(name).decode(errors="backslashreplace")
