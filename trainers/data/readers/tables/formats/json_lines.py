"""JSON Lines: an object on each line. A key that a line lacks is a gap, and `a.b` names a nested key."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from trainers.data.dataset import DataError
from trainers.data.readers.tables.formats.cells import PIECE_BYTES, Cells, require_distinct
from trainers.data.readers.tables.formats.parquet import TypedRows
from trainers.data.readers.tables.formats.rows import Rows
from trainers.data.readers.tables.formats.spool import Spool
from trainers.data.readers.tables.formats.text_file import opened_text

_ONE_TYPE = "Give a key values of one type, and write a gap as null"


def read_json_lines(path: Path, spool: Spool) -> Rows:
    cells, schema, lines = Cells(spool), pa.schema([]), [np.zeros(0, np.int64)]
    with opened_text(path) as file:
        while (first_line := file.next_line) and (text := file.read(PIECE_BYTES)):
            numbered = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), first_line)
            if not (objects := {number: line.strip() for number, line in numbered if line.strip()}):
                continue
            table = _parsed(path, objects)
            try:
                schema = pa.unify_schemas([schema, table.schema], promote_options="permissive")
            except pa.ArrowException as error:
                raise DataError(
                    f"The lines of {path} from {first_line} on are unlike those before: {error}. {_ONE_TYPE}."
                ) from error
            cells.append(table)
            lines.append(np.fromiter(objects, np.int64))
    return TypedRows(path, schema, cells, np.arange(len(cells)), np.concatenate(lines))


def _parsed(path: Path, objects: dict[int, str]) -> pa.Table:
    """Parses the lines that are not empty, which are given by line number."""
    for number, line in objects.items():
        if line[0] != "{" or line[-1] != "}":
            raise DataError(
                f"Line {number} of {path} is not one JSON object: {line[:60]!r}. JSON Lines has an object on "
                'each line, as pandas writes it with `to_json(path, orient="records", lines=True)`.'
            )
    content = "\n".join(objects.values()).encode()
    try:
        table = _table(content, None)
        # Dates are read as text. pyarrow would convert them to UTC, which can change the day.
        if (as_text := pa.schema(map(_with_dates_as_text, table.schema))) != table.schema:
            table = _table(content, as_text)
    except pa.ArrowException as error:
        found = re.fullmatch(r"(?:JSON parse error: )?(.*?)\.? in row (\d+)", str(error), re.DOTALL)
        if not found or int(found[2]) >= len(objects):
            raise DataError(f"{path} is not readable as JSON Lines: {error}.") from error
        advice = _ONE_TYPE if "changed from" in found[1] else "Correct the line, or remove it"
        raise DataError(
            f"Line {list(objects)[int(found[2])]} of {path} cannot be read: {found[1]}. {advice}."
        ) from error
    if table.num_rows != len(objects):
        raise DataError(f"{path} has a line with more than one object. Give each object a line of its own.")
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    require_distinct(table.column_names, path)
    return table


def _table(content: bytes, schema: pa.Schema | None) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )


def _with_dates_as_text(field: pa.Field) -> pa.Field:
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_with_dates_as_text, field.type)))
    return field.with_type(pa.string()) if pa.types.is_timestamp(field.type) else field
