"""Opens text tables, workbooks, Parquet, SAS and Stata files and frames, as a header and batches of cells."""

import csv
import datetime
import io
import itertools
import re
import threading
import weakref
import zipfile
from collections.abc import Callable, Collection, Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv as arrow_csv

from medcas_jax.errors import UserError
from medcas_jax.tables import headers, limits

Frame: TypeAlias = pd.DataFrame | pl.DataFrame | pl.LazyFrame  # noqa: UP040  `isinstance` takes no `type`.
type Batches = Generator[Sequence[pa.Array]]

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_STATISTICAL = {".sas7bdat": "read_sas7bdat", ".xpt": "read_xport", ".dta": "read_dta"}
SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", ".xlsx", *_STATISTICAL)
TOTALS = r"(?:grand |sub)?totals?\b:?"

_BATCH_ROWS, _BATCH_BYTES, _LONG_ROW_BYTES = 1 << 20, 64 << 20, 256
_SEPARATORS = "\t;|,"  # The comma is last, as the likeliest to be part of a name.
_LONGEST_HEADER = 100_000
_NOT_A_RECORD = re.compile(rf'[-+|,;\s\x1a]*|\(\d+ rows?( affected)?\)\s*|"?{TOTALS}.*', re.IGNORECASE)
_TEXT = pa.large_string()


class Sheet(NamedTuple):
    """One table in a file, a frame or a database.

    Attributes:
        name: For messages.
        header: The file's own column names.
        first_row: The number of the row under the header, as the user counts.
        batches: Given positions in `header`, yields those columns a batch of rows at a time.
        num_rows: How many rows it has, if that is known without reading them; else 0.
    """

    name: str
    header: list[str]
    first_row: int
    batches: Callable[[Sequence[int]], Batches]
    num_rows: int = 0


def open_file(path: Path, wanted: Collection[str]) -> list[Sheet]:
    """Opens a file by its suffix. The header is the row near the top with most of the `wanted` keys."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return [_parquet_sheet(path)]
    if suffix in _STATISTICAL:
        return [_statistical_sheet(path)]
    return _workbook_sheets(path, wanted) if suffix in _WORKBOOKS else [_text_sheet(path, wanted)]


def open_frame(frame: Frame) -> Sheet:
    if isinstance(frame, pd.DataFrame):
        return _pandas_sheet(frame)
    lazy = frame.lazy()

    def batches(positions: Sequence[int]) -> Batches:
        for batch in lazy.select(pl.nth(*positions)).collect_batches(chunk_size=_BATCH_ROWS):
            yield [column.to_arrow() for column in batch]

    return Sheet("the DataFrame", lazy.collect_schema().names(), 0, batches)


def _pandas_sheet(frame: pd.DataFrame) -> Sheet:
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def batches(positions: Sequence[int]) -> Batches:
        yield [_series_cells(frame.iloc[:, position]) for position in positions]

    return Sheet("the DataFrame", [str(name) for name in frame.columns], 0, batches, len(frame))


def _series_cells(series: pd.Series) -> pa.Array:
    try:
        cells = pa.array(series.array, from_pandas=True)
        if series.dtype != object or not getattr(cells.type, "tz", None):  # Arrow keeps one cell's zone.
            return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    except pa.ArrowException, OverflowError:
        pass  # Objects of several types.
    return pa.array([None if pd.isna(cell) else _cell_text(cell) for cell in series], _TEXT)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def _parquet_sheet(path: Path) -> Sheet:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(path)
    header = metadata.schema.to_arrow_schema().names

    def batches(positions: Sequence[int]) -> Batches:
        names = [header[position] for position in positions]
        groups = (metadata.row_group(number) for number in range(metadata.num_row_groups))
        chunks = (group.column(number) for group in groups for number in range(group.num_columns))
        size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in names)
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * metadata.num_rows // max(1, size)))
        # Rows of notes are long and differ, and a dictionary would grow to hold them all.
        encoded = names if size <= _LONG_ROW_BYTES * metadata.num_rows else None
        with pq.ParquetFile(
            path, read_dictionary=encoded, buffer_size=limits.ROW_BYTES, pre_buffer=False
        ) as file:
            for batch in file.iter_batches(rows, columns=names):
                yield [batch[name] for name in names]

    return Sheet(str(path), header, 1, batches, metadata.num_rows)


def _statistical_sheet(path: Path) -> Sheet:
    import pyreadstat

    def read(**options: Any) -> tuple[pd.DataFrame, Any]:
        try:
            return getattr(pyreadstat, _STATISTICAL[path.suffix.lower()])(str(path), **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise UserError(
                f"{path} is not a readable SAS or Stata file. Save it again, or as CSV."
            ) from error

    metadata = read(metadataonly=True)[1]

    def batches(positions: Sequence[int]) -> Batches:
        names = [metadata.column_names[position] for position in positions]
        for start in itertools.count(0, _BATCH_ROWS):
            frame = read(usecols=names, row_offset=start, row_limit=_BATCH_ROWS)[0]
            if len(frame):
                frame = pyreadstat.set_value_labels(frame, metadata, formats_as_category=False)
                yield [_series_cells(frame[name]) for name in names]
            if len(frame) < _BATCH_ROWS:
                return

    return Sheet(str(path), metadata.column_names, 1, batches, metadata.number_rows or 0)


def _workbook_sheets(path: Path, wanted: Collection[str]) -> list[Sheet]:
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > limits.WORKBOOK_BYTES:
                    raise UserError(f"{path} unpacks to more than 1 GiB, the limit. Save it as CSV.")
        with python_calamine.load_workbook(path) as book:
            grids = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (python_calamine.CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise UserError(f"{path} is not a readable workbook. Save it again, or as CSV.") from error
    return [_grid_sheet(f"{path}, sheet {name}", grid, wanted) for name, grid in grids.items() if grid]


def _grid_sheet(name: str, grid: list[list[Any]], wanted: Collection[str]) -> Sheet:
    top = [[_cell_text(cell) for cell in row] for row in grid[: limits.TITLE_ROWS + 1]]
    at = max(range(len(top)), key=lambda place: headers.likeness(top[place], wanted))

    def batches(positions: Sequence[int]) -> Batches:
        yield [pa.array([_cell_text(row[place]) for row in grid[at + 1 :]], _TEXT) for place in positions]

    return Sheet(name, top[at], at + 2, batches)


def _open_bytes(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else "detect")


def _text_sheet(path: Path, wanted: Collection[str]) -> Sheet:
    import charset_normalizer

    with _open_bytes(path) as stream:
        top = stream.read(limits.HEADER_BYTES)
    if len(top) == limits.HEADER_BYTES:
        top = top[: max(top.rfind(b"\n"), top.rfind(b"\r"), 0)]
    text = charset_normalizer.from_bytes(top, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text).partition("\n")[0]:
        raise UserError(f"{path} is not a table of text. Save it as CSV in UTF-8, Parquet or .xlsx.")
    lines = io.StringIO(str(text), newline=None).readlines()[: limits.TITLE_ROWS + 1]
    if not "".join(lines).strip():
        raise UserError(f"{path} is empty, or its first line is too long. Give a table with a header row.")

    def cells(place: int, separator: str) -> list[str]:
        return next(csv.reader([lines[place][:_LONGEST_HEADER]], delimiter=separator))

    def separator_of(place: int) -> str:
        return max(_SEPARATORS, key=lambda mark: headers.likeness(cells(place, mark), wanted))

    def likeness(place: int) -> tuple[int, int]:
        return headers.likeness(cells(place, separator_of(place)), wanted)

    at = max(range(len(lines)), key=likeness)
    if not likeness(at)[0]:  # With no name of ours to go by, a record must not pass for the header.
        at = next(place for place in range(at + 1) if 2 * likeness(place)[1] > likeness(at)[1] or place == at)
    separator = separator_of(at)
    header = cells(at, separator)
    reading = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=limits.ROW_BYTES,
        skip_rows=at,
        skip_rows_after_names=1,
        column_names=[str(position) for position in range(len(header))],
        encoding=text.encoding.replace("utf_8", "utf8"),
    )
    return Sheet(str(path), header, at + 2, lambda places: _text_batches(path, reading, separator, places))


def _text_batches(
    path: Path, reading: arrow_csv.ReadOptions, separator: str, places: Sequence[int]
) -> Batches:
    names, ragged, released = [str(place) for place in places], [], threading.Event()

    def open_reader(stream: pa.NativeFile) -> arrow_csv.CSVStreamingReader:
        def judge(row: arrow_csv.InvalidRow) -> str:
            if _NOT_A_RECORD.fullmatch(row.text):
                return "skip"
            ragged.append(row)
            return "error"

        weakref.finalize(judge, released.set)
        parsing = arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
        )
        types = dict.fromkeys(names, pa.dictionary(pa.int32(), _TEXT))
        converting = arrow_csv.ConvertOptions(include_columns=names, column_types=types)
        return arrow_csv.open_csv(stream, reading, parsing, converting)

    fault = None
    with _open_bytes(path) as stream:
        try:
            yield from (batch.columns for batch in open_reader(stream))
        except (pa.ArrowInvalid, UnicodeError) as error:
            fault = _text_fault(path, error, ragged)  # Arrow's own message quotes the row.
        except GeneratorExit:
            pass
        # A thread of Arrow's that lets go of `judge` while Python is exiting aborts the process.
        released.wait(timeout=10)
    if fault:
        raise UserError(fault)


def _text_fault(path: Path, error: Exception, ragged: Sequence[arrow_csv.InvalidRow]) -> str:
    if ragged:
        row = ragged[0]
        return (
            f"{path}, row {row.number}: {row.actual_columns} cells, where the header has "
            f"{row.expected_columns}. Look there for a stray separator or quote, a footer or a cut-off file."
        )
    if isinstance(error, UnicodeError) or "UTF8" in str(error):
        return f"{path} has characters that are not UTF-8. Save it as CSV in UTF-8."
    return f"{path} has no rows, a quote that never closes or a row over 8 MiB, the limit. Export it again."
