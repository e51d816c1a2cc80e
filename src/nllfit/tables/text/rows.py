"""Text that is not yet known to be a table, as rows of any width."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from nllfit.tables.words import Words, matches

WIDE_GAP, ANY_GAP = r"[ \t]{2,}|\t", r"[ \t]+"
"""The separators that are runs of blanks. Any other is one character."""
_MORE = "\x1f"


class Row(NamedTuple):
    cells: list[str]
    filled: int
    line: int


@dataclass(frozen=True)
class RaggedRows:
    cells: Words
    starts: NDArray[np.intp]
    widths: NDArray[np.intp]
    filled: NDArray[np.intp]
    """Each row's width without the empty cells at its end."""
    lines: NDArray[np.intp]
    """Where each row starts, counted from 0."""

    @staticmethod
    def split(text: bytes, separator: str) -> "RaggedRows":
        """Without empty lines. Arrow takes only rows of one width, so it is given each cell as a row of its own."""
        gap, whole = f"[{separator}] *", pa.array([text.removesuffix(b"\n") + b"\n"]).cast(pa.string())
        if separator in (WIDE_GAP, ANY_GAP):
            gap, whole = separator, pc.replace_substring_regex(whole, r"(?m)^[ \t]+|[ \t]+\r?$", "")
        broken = pc.replace_substring_regex(whole, gap, rf"\0{_MORE}" + "\n")[0].as_buffer()
        cells = csv.read_csv(
            pa.BufferReader(broken),
            csv.ReadOptions(use_threads=False, block_size=broken.size + 1, column_names=["cell"]),
            csv.ParseOptions(delimiter="\x1e", newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types={"cell": pa.string()},
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )["cell"].combine_chunks()
        is_last = ~np.asarray(pc.ends_with(cells, _MORE).fill_null(False))
        starts, is_empty_line = np.flatnonzero(np.r_[True, is_last[:-1]]), np.asarray(cells.is_null())
        cells = pc.replace_substring_regex(cells.fill_null(""), f"(?:{gap}){_MORE}$|{_MORE}\n", "")
        lines = np.cumsum(np.r_[0, is_last + np.asarray(pc.count_substring(cells, "\n"))])[starts]
        places = np.arange(1, len(cells) + 1) * ~matches(cells, r"[\s\x1a]*")
        filled = np.maximum(np.maximum.reduceat(places, starts) - starts, 0)
        return RaggedRows(cells, starts, np.diff(starts, append=len(cells)), filled, lines)[~is_empty_line[starts]]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: slice | NDArray[np.bool_]) -> "RaggedRows":
        return RaggedRows(self.cells, self.starts[chosen], self.widths[chosen], self.filled[chosen], self.lines[chosen])

    def row(self, at: int) -> list[str]:
        return self.cells.slice(self.starts[at], self.widths[at]).to_pylist()

    def listed(self) -> list[Row]:
        cells, places = self.cells.to_pylist(), np.c_[self.starts, self.widths, self.filled, self.lines].tolist()
        return [Row(cells[start : start + width], filled, line) for start, width, filled, line in places]

    def columns(self, places: NDArray[np.intp]) -> Words:
        """These cells of each row in turn. They are empty where a row is too short."""
        is_absent = places >= self.widths[:, None]
        return self.cells.take(pa.array((self.starts[:, None] + places).ravel(), mask=is_absent.ravel())).fill_null("")

    def of_table(self, width: int) -> "RaggedRows":
        """Without comments and bare separators. A lone column's empty value stays, since it had to be written as ""."""
        is_comment = matches(self.cells.take(self.starts), r"(?s)\s*#(\D.*)?") & (self.widths != width)
        return self[~is_comment & ((self.filled > 0) | (self.widths == 1) & (width == 1))]
