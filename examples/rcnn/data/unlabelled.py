"""Images that have no file of labels: YOLO's backgrounds are added, and the rest are counted."""

from collections import defaultdict
from pathlib import Path

from .documents import read_head
from .drafts import Draft, DraftImage
from .folders import folded
from .formats import yolo
from .images import is_image
from .layout import Layout, Selection
from .names import DERIVED_WORDS, says, split_of, subject


def add_unlabelled(
    images: list[DraftImage],
    root: Path,
    files: dict[Path, list[str]],
    layout: Layout,
    selection: Selection,
    draft: Draft,
) -> None:
    """`files` are the folders under `root` in which the labelled `images` were looked for."""
    if selection.backgrounds is None:
        _add_neighbours(images, files, layout, selection, draft)
        _add_other_folders(images, root, files, layout, selection, draft)
    for path in selection.backgrounds or ():
        _add_background(path, draft)


def _add_neighbours(
    images: list[DraftImage], files: dict[Path, list[str]], layout: Layout, selection: Selection, draft: Draft
) -> None:
    """Images that lie beside the labelled ones but have no labels: YOLO's backgrounds, or else counted as dropped."""
    taken = {image.path for image in images}
    taken_stems = {(path.parent, folded(path.stem)) for path in taken if path}
    # An image whose labels are damaged, or are another split's, is not one without labels.
    labelled = {folded(file.stem) for file in layout.labels[selection.format]}
    labelled -= {folded(image.source.stem) for image in images if image.path}
    kind = selection.format.SUFFIX[1:].upper()
    for place, source in {image.path.parent: image.source.parent for image in images if image.path}.items():
        is_same_split = split_of(place.parts[-2:]) == split_of(source.parts[-2:]) or bool(selection.image_folders)
        is_shared = not is_same_split or len(images) < len(selection.files)
        for path in (place / name for name in files.get(place, ()) if is_image(name)):
            if path in taken or (is_shared and folded(path.stem) in labelled):
                continue
            if (place, folded(path.stem)) in taken_stems:  # `1.png` beside a labelled `1.jpg` is no background.
                draft.drop("images named like a labelled one, but for their extension or case", str(path))
            elif selection.format is yolo and is_same_split:
                _add_background(path, draft)
            else:
                draft.drop(f"images without {'an' if kind == 'XML' else 'a'} {kind} file", str(path))


def _add_other_folders(
    images: list[DraftImage],
    root: Path,
    files: dict[Path, list[str]],
    layout: Layout,
    selection: Selection,
    draft: Draft,
) -> None:
    """Folders of the split with no labelled image: work still to do, unless empty TXT files make them backgrounds."""
    splits = {split_of(layout.parts(file.parent)) for file in selection.files}
    stems = {folded(file.stem) for file in selection.files}
    named = subject(layout.parts(layout.folder))  # given `labels/day1`, nobody has looked for the labels of `day2`
    empty = _empty_texts(layout) if selection.format is yolo else {}
    for place in sorted(files.keys() - {image.path.parent for image in images if image.path}):
        parts, paths = place.relative_to(root).parts, [place / name for name in files[place] if is_image(name)]
        if not (selection.image_folders or split_of(parts) in splits) or subject(parts)[: len(named)] != named:
            continue
        own = {folded(path.stem) for path in paths}
        if marked := own & empty.get((split_of(parts), subject(parts)), set()):
            for path in paths:
                _add_background(path, draft, has_file=folded(path.stem) in marked)
        elif paths and not (own <= stems and says(" ".join(parts), DERIVED_WORDS)):
            kind = selection.format.SUFFIX[1:].upper()
            draft.note(f"images in a folder without {kind} files, not read", str(min(paths)), len(paths))


def _empty_texts(layout: Layout) -> dict[tuple[str, tuple[str, ...]], set[str]]:
    """By their folder's split and subject, the stems in folders of only empty TXT files, which no format claims."""
    stems: dict[tuple[str, tuple[str, ...]], set[str]] = defaultdict(set)
    recognised = {file.parent for file in layout.labels[yolo]}
    for place in layout.files.keys() - recognised:
        texts = [place / name for name in layout.files[place] if name.lower().endswith(yolo.SUFFIX)]
        if not any(read_head(file).strip() for file in texts):
            stems[split_of(layout.parts(place)), subject(layout.parts(place))] |= {folded(file.stem) for file in texts}
    return stems


def _add_background(path: Path, draft: Draft, *, has_file: bool = False) -> None:
    if not has_file:
        draft.note("images without a TXT file, which in YOLO have no objects", str(path))
    draft.add_image(DraftImage(str(path), path, path=path))
