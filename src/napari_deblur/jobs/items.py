"""Which images a batch holds, and where each one's result goes."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from napari_deblur.io import write
from napari_deblur.io.image import reading
from napari_deblur.io.read import SUFFIXES, count_scenes

ENDING = "_deblurred"


@dataclass(frozen=True)
class Item:
    source: Path
    scene: int | None
    output: Path


def without_results(sources: list[Path], output: Path) -> list[Path]:
    """A batch that writes into its own folder must not take its results for inputs."""
    own = [
        s for s in sources if f"{ENDING}.ome" in s.name and s.resolve().parent == output.resolve()
    ]
    return [source for source in sources if source not in own] or sources


def items_of(sources: Sequence[Path], output: Path, suffix: str) -> Iterator[Item]:
    single = output.suffix.lower() in write.SUFFIXES
    if single and len(sources) > 1:
        raise ValueError(
            f"There are {len(sources)} images, so the output must be a folder, not {output.name}."
        )
    if not single and (output.is_file() or output.suffix.lower() in SUFFIXES):
        raise ValueError(
            f"Cannot write {output.name}. Give a folder, "
            f"or a file ending in {', '.join(write.SUFFIXES)}."
        )
    stems = [_stem(source.resolve()) for source in sources]
    repeats = Counter(stem.casefold() for stem in stems)
    for source, stem in zip(sources, stems, strict=True):
        if repeats[stem.casefold()] > 1:
            stem += "_" + hashlib.sha256(bytes(source.resolve())).hexdigest()[:6]
        try:
            with reading(source):
                count = count_scenes(source)
        except ValueError, OSError:
            count = 1  # It fails, with this message, when its turn comes.
        for scene in range(count):
            part = f"_scene{scene}" * (count > 1)
            name = _stem(output) + part + output.name[len(_stem(output)) :]
            target = output.with_name(name) if single else output / f"{stem}{part}{ENDING}{suffix}"
            yield Item(source, scene if count > 1 else None, target)


def _stem(path: Path) -> str:
    return path.stem.removesuffix(".ome")


def check_inputs_are_safe(items: Sequence[Item], inputs: Sequence[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        return path.stat().st_dev, path.stat().st_ino

    present = [path.resolve() for path in inputs if path.exists()]
    files = {identity(path) for path in present}
    holders = {identity(folder) for path in present for folder in path.parents}
    for item in items:
        output = item.output.resolve()
        inside = any(identity(folder) in files for folder in output.parents if folder.exists())
        if inside or (output.exists() and identity(output) in files | holders):
            raise ValueError(
                f"{item.output} would overwrite or alter an input. Choose another output."
            )
