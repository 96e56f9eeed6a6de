"""A kernel written as a table of numbers, by a script or a spreadsheet."""

import csv
import re
from pathlib import Path

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

MOST_BYTES = 2**25
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)", re.IGNORECASE)
# A spreadsheet's error, such as #N/A or #DIV/0!, starts no comment.
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")


def read_table(path: Path) -> NDArray[np.float64]:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"a kernel as text can be {MOST_BYTES >> 20} MB at most. Crop it.")
    text = str(charset_normalizer.from_path(path).best() or "").replace("\N{MINUS SIGN}", "-")
    lines = [(n, COMMENT.sub("", line).strip("[] ")) for n, line in enumerate(text.splitlines(), 1)]
    lines = [(n, line) for n, line in lines if line.strip(' \t,;"\x1a')]
    delimiter = _delimiter(lines[-1][1] if lines else "")
    rows = [(n, _cells(line, delimiter)) for n, line in lines]
    # Titles and column names come first; pandas and R name the rows too, under an empty cell.
    labelled = False
    while rows and _is_heading(rows[0][1], len(rows[-1][1])):
        heading = rows.pop(0)[1]
        labelled = len(heading) > 1 and not heading[0]
    if not rows:
        raise ValueError("it holds no numbers. Write one row of the kernel on each line.")
    while all(cells and not cells[0] for _, cells in rows):
        rows, labelled = [(n, cells[1:]) for n, cells in rows], False
    for number, cells in rows:
        del cells[: int(labelled)]
        if bad := [cell for cell in cells if not NUMBER.fullmatch(cell)]:
            raise ValueError(f"line {number} has {bad[0][:30]!r} where a number should be.")
        if len(cells) != len(rows[0][1]):
            raise ValueError(
                f"line {number} has {len(cells)} values, but line {rows[0][0]} has "
                f"{len(rows[0][1])}. Every row of a kernel must be as long as the others."
            )
    return np.array([[float(cell.replace(",", ".")) for cell in cells] for _, cells in rows])


def _delimiter(line: str) -> str:
    line = line.strip().rstrip(";")
    for delimiter in ";\t|":
        if delimiter in line:
            return delimiter
    # "0,1 0,2" has decimal commas, and "0, 1" has not.
    spaced = re.search(r'[\d."]\s+["\d.+-]', line)
    return "," if "," in line and not spaced else " "


def _cells(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    cells = [cell.strip().strip("[];") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_heading(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    words = [cell for cell in filled if not NUMBER.fullmatch(cell)]
    counting = len(filled) > 2 and filled == [str(n) for n in range(len(filled))]
    titled = bool(words) and words[0] == filled[0] and words[0][:2].isalpha()
    # A word among a full row of numbers is a spoilt value, unless the numbers name the columns.
    titled &= len(filled) != width or filled[1:] == [str(n) for n in range(width - 1)]
    return counting or titled or 2 * len(words) > len(filled)
