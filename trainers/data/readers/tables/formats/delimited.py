"""CSV and TSV files. Every cell is read as text, so that `007` and `NA` can be labels."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from trainers.data.dataset import DataError
from trainers.data.readers.choices import Choices
from trainers.data.readers.examples.coded import Coded
from trainers.data.readers.tables.formats import numerals
from trainers.data.readers.tables.formats.cells import PIECE_BYTES, Cells, require_distinct
from trainers.data.readers.tables.formats.header import FIRST_LINE, column_names
from trainers.data.readers.tables.formats.quoting import LINE_END, Dialect, holds_rows
from trainers.data.readers.tables.formats.rows import Kind, Rows
from trainers.data.readers.tables.formats.spool import Spool
from trainers.data.readers.tables.formats.text_file import TextFile, opened_text

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
# Empty rows, and the line by which Excel is told the delimiter.
_PREAMBLE = re.compile(r'(?:(?:[ ,;\t|]*|"?sep=."?)(?:\r\n|\r|\n))*')
_LONGEST_ROW = 2**24  # bytes

Piece = tuple[list[Any], NDArray[np.int64]]  # columns, and the line on which each row begins


@dataclass(frozen=True)
class _TextRows(Rows):
    delimiter: str
    decimal_sign: str = ""  # known after `for_numbers`

    def kind(self, name: str) -> Kind:
        return numerals.kind_of(block.column(name) for block in self.blocks())

    def names(self, column: str) -> Coded[Any]:
        texts = self.values(column)
        return Coded(numerals.as_names(texts.names), texts.codes)

    def for_numbers(self, names: Sequence[str]) -> Self:
        def texts() -> Iterator[numerals.Texts]:
            return (block._texts(name) for name in names for block in self.blocks())

        return replace(self, decimal_sign=numerals.decimal_sign(texts, self.delimiter))

    def as_numbers(self, name: str) -> NDArray[np.float64]:
        return numerals.as_numbers(self._texts(name), self.decimal_sign)[:, None]

    def _texts(self, name: str) -> numerals.Texts:
        return numerals.Texts(name, self.column(name), self.place)


def read_delimited(path: Path, choices: Choices, spool: Spool) -> Rows:
    with opened_text(path) as file:
        text = file.read(PIECE_BYTES)
        preamble = _PREAMBLE.match(text)
        assert preamble
        text, first_line = text[preamble.end() :], len(preamble[0].splitlines()) + 1
        dialect = _dialect(path, text, choices)
        try:
            return _stored(path, _pieces(file, text, first_line, dialect, choices), dialect, choices, spool)
        except pa.ArrowException as error:
            raise DataError(f"{path} is not a readable table: {error}.") from error


def _pieces(file: TextFile, text: str, line: int, dialect: Dialect, choices: Choices) -> Iterator[Piece]:
    """Parses the whole file. `text` has been read already, and begins on `line`."""
    path, width = file.path, None
    while text:
        text = dialect.checked(text + _rest_of_the_row(file, text, dialect), path, line)
        piece = None if width or choices.header is False else _with_repaired_header(text, dialect, line)
        columns, lines = piece or _cells(path, text, dialect, line, width)
        if not choices.quote:
            _refuse_rows_inside_quotes(path, columns, lines, dialect.delimiter)
        yield columns, lines
        width, line = len(columns), file.next_line
        text = file.read(PIECE_BYTES)


def _rest_of_the_row(file: TextFile, text: str, dialect: Dialect) -> str:
    """Reads on while a quoted cell is open."""
    lines, size = [], 0
    while size < _LONGEST_ROW and dialect.ends_within_a_cell(text) and (line := file.read()):
        lines.append(line)
        text, size = f"{dialect.quote}{line}", size + len(line)
    return "".join(lines)


def _stored(path: Path, pieces: Iterator[Piece], dialect: Dialect, choices: Choices, spool: Spool) -> Rows:
    """Stores the cells, without the header and the empty rows and columns that spreadsheets save."""
    cells, all_lines, first, used = Cells(spool), [], None, set[int]()
    for columns, lines in pieces:
        filled = np.array([pc.not_equal(column, "").to_numpy() for column in columns])
        used.update(np.flatnonzero(filled.any(1)).tolist())
        kept = np.asarray(filled.any(0))
        first = first or (columns, kept)
        if choices.header is not False:
            kept &= ~_are_headers(columns, [column[0] for column in first[0]])
        cells.append(pa.table(columns, names=list(map(str, range(len(columns))))).filter(kept))
        all_lines.append(lines[kept])
    assert first
    places = sorted(used)
    names = list(map(str, places))
    if choices.header is not False:
        names = column_names(path, [first[0][place] for place in places], first[1], choices)
    require_distinct(names, path)
    cells.rename(dict(zip(map(str, places), names, strict=True)))
    schema = pa.schema([(name, pa.string()) for name in names])
    return _TextRows(path, schema, cells, np.arange(len(cells)), np.concatenate(all_lines), dialect.delimiter)


def _are_headers(columns: list[Any], header: list[Any]) -> NDArray[np.bool_]:
    """Marks the rows that repeat the header, as in files that were concatenated."""
    alike = np.ones(len(columns[0]), bool)
    for column, name in zip(columns, header, strict=True):
        if alike.any():
            alike &= pc.equal(column, name).to_numpy()
    return alike


def _dialect(path: Path, text: str, choices: Choices) -> Dialect:
    """Detects the delimiter: the one that splits the first line into the most columns."""
    if not text.strip():
        raise DataError(f"{path} holds no rows.")
    quote = None if choices.quote == "none" else choices.quote or '"'
    widths = {each: len(Dialect(each, quote).first_row(text)[0]) for each in _DELIMITERS}
    if path.name.lower().endswith((".tsv", ".tsv.gz", ".tab")) and widths["\t"] >= choices.fewest_columns:
        return Dialect("\t", quote)  # however many commas a text in its first line has
    most = max(widths.values())
    best = [each for each in widths if widths[each] == most]
    if most < choices.fewest_columns:
        raise DataError(
            f"{path} begins with {text[:60].splitlines()[0]!r}, which is one column. {FIRST_LINE}, separated "
            "by commas, semicolons or tabs. Remove any title or comment above it."
        )
    if most > 1 and len(best) > 1:
        rivals = " or ".join(_DELIMITERS[each] for each in best)
        raise DataError(f"It is unclear whether {rivals} separate the columns of {path}. Quote their names.")
    return Dialect(best[0], quote)


def _with_repaired_header(text: str, dialect: Dialect, first_line: int) -> Piece | None:
    for each, fits in _readings(text, dialect):
        columns, lines, odd = _parsed(each, dialect, first_line, None)
        if not odd and fits(columns):
            return columns, lines
    return None


def _cells(path: Path, text: str, dialect: Dialect, first_line: int, width: int | None) -> Piece:
    columns, lines, odd = _parsed(text, dialect, first_line, width)
    if odd:
        line, row = odd
        if LINE_END.search(row.text):
            advice = (
                "A quote joins it to later lines. If quotes are ordinary text, set `benchmark.quote: none`"
            )
        else:
            advice = f"Quote cells that hold {_DELIMITERS[dialect.delimiter]}, and remove any title line"
        raise DataError(
            f"Line {line} of {path} has {row.actual_columns} cells, and the first has {len(columns)}: "
            f"{row.text[:60]!r}. {advice}."
        )
    return columns, lines


def _readings(text: str, dialect: Dialect) -> Iterator[tuple[str, Callable[[list[Any]], bool]]]:
    """Yields the text with a repaired header, if the header and the next row differ in width.

    Each repair comes with a function that checks the parsed columns. An unquoted comma in a cell also makes
    a row longer, and must not be repaired.
    """
    header, end = dialect.first_row(text)
    body, delimiter = text[end:], dialect.delimiter
    row = dialect.first_row(body.lstrip("\r\n"))[0]
    if len(row) == len(header) or len(row) < 2:
        return
    if not "".join(header[len(row) :]).strip():  # the header, or else every row, ends with delimiters
        padded = delimiter.join((header + [""] * len(row))[: len(row)])
        yield f"{padded}\n{body}", lambda columns: all(_is_empty(each) for each in columns[len(header) :])
    if len(row) == len(header) + 1:  # R gives its column of row names no cell in the header
        like_r = delimiter == "\t" or row[0].startswith(dialect.quote or '"')
        yield delimiter + text, lambda columns: _names_rows(columns[0], like_r)


def _is_empty(column: Any) -> bool:
    return not pc.any(pc.not_equal(column, "")).as_py()


def _names_rows(column: Any, may_be_any_names: bool) -> bool:
    names = [name for name in column.to_pylist() if name]
    counts = len(names) > 2 and names == [str(number + 1) for number in range(len(names))]
    return counts or (may_be_any_names and len(set(names)) == len(names))


def _parsed(
    text: str, dialect: Dialect, first_line: int, width: int | None
) -> tuple[list[Any], NDArray[np.int64], tuple[int, Any] | None]:
    """Returns the columns, each row's line, and the first row of another width with its line, if any.

    Without `width`, the first row sets it.
    """
    skipped: list[Any] = []

    def note(row: Any) -> str:
        skipped.append(row)
        return "skip"

    names = list(map(str, range(width or len(dialect.first_row(text)[0]))))
    content = f"{text}\n\n".encode()  # with an empty last row, whose line tells where the one before ends
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content)),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=note,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    heights, was_read = (
        np.ones(table.num_rows + len(skipped), np.int64),
        np.ones(table.num_rows + len(skipped), bool),
    )
    was_read[[row.number - 1 for row in skipped]] = False
    if dialect.quote and dialect.quote in text:
        heights[was_read] += sum(
            pc.count_substring_regex(each, LINE_END.pattern).to_numpy() for each in table.columns
        )
    lines = first_line + np.cumsum(heights) - heights
    odd = ((lines[row.number - 1], row) for row in skipped if row.text.strip(f" \t{dialect.delimiter}"))
    return [pc.utf8_trim_whitespace(column) for column in table.columns], lines[was_read], next(odd, None)


def _refuse_rows_inside_quotes(
    path: Path, columns: list[Any], lines: NDArray[np.int64], delimiter: str
) -> None:
    """Raises if two stray quotes have made one cell of all the rows between them."""

    @cache
    def check_for(place: int) -> Callable[[str], bool]:
        column = columns[place]
        if numerals.kind_of([column[1:]]) == "numbers":
            return lambda cell: not cell or numerals.is_number(cell)
        values = set(column.unique().to_pylist()) - {""}
        return values.__contains__ if 2 * len(values) <= len(column) else lambda cell: True

    for row in np.flatnonzero(np.diff(lines) > 1).tolist():
        cells = [column[row].as_py() for column in columns]
        if holds_rows(cells, delimiter, lambda place, cell: check_for(place)(cell)):
            raise DataError(
                f"Line {lines[row]} of {path} opens a quote that closes only on line {lines[row + 1] - 1}, "
                "and the lines between look like rows. If they are, set `benchmark.quote: none`. "
                "If they are one cell, set `benchmark.quote: '\"'`."
            )
