"""The one reader of tables as people save them: it finds our columns and cleans their cells."""

import glob
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa

from medcas_jax import runtime
from medcas_jax.errors import UserError
from medcas_jax.storage import files
from medcas_jax.tables import formats, headers, limits, urls
from medcas_jax.tables.formats import Batches, Frame, Sheet
from medcas_jax.tables.table import ROW, Part, Table, as_notes, as_text, matches

type Tabular = str | Path | Sequence[Path] | Frame | Sheet
type Columns = Mapping[str, str | Sequence[str]]
"""Our name to the file's, or to several, of which the first that a file has is read."""
type Keep = Mapping[str, Callable[[pl.Series], pl.Series]]
"""Our name to a test of its cells. Only the rows that pass one of the tests are held in memory."""

_EMPTY = [
    "",
    *[
        r"NULL",
        r"null",
        r"Null",
        r"(null)",
        r"NA",
        r"N/A",
        r"n/a",
        r"#N/A",
        r"NaN",
        r"nan",
        r"NaT",
        r"<NA>",
        r"None",
        r"\N",
        r".",
        r"?",
    ],
]
_WIDE_NUMBER = r"^\PL*[\x{ff10}-\x{ff19}]\PL*$"  # Or date, as Chinese and Japanese keyboards type it.
_UNTIDY = rf"^(-*|{'|'.join(map(pl.escape_regex, _EMPTY))})$|^[\s']|\s$|\n|\.0$|[\x{{ff10}}-\x{{ff19}}]"
_SAMPLE_ROWS = 5_000


def read_table(
    source: Tabular, required: Columns, optional: Columns | None = None, keep: Keep | None = None
) -> Table:
    """Reads the named columns of a table, however it was saved, without its empty rows and totals.

    Letter case, spaces and underscores in a header do not matter. Text is trimmed, and is empty where it
    spells out nothing. A column whose name of ours ends in `_id` is always text, and only `text` may be long:
    see `as_notes`.

    Args:
        source: A path, a folder of parts, a glob, a frame or a table of a database.
        required: Columns that every part must have.
        optional: Columns to read where a part has them.
        keep: Which rows are wanted. By default, all.

    Raises:
        UserError: If the file, a column or a cell cannot be read.
    """
    frames, length = [], 0
    for batch in read_batches(source, required, optional, keep):
        frames.append(batch.frame)
        _check_length(batch.parts[-1].name, length := length + len(batch))
    schemas = {(name, dtype) for frame in frames for name, dtype in frame.schema.items() if dtype != pl.Null}
    names = [name for name, _ in schemas]
    mixed = {name for name in names if names.count(name) > 1}  # Such as dates in Parquet and in CSV.
    frames = [
        frame.with_columns(as_text(frame[name]).cast(pl.Categorical) for name in mixed & {*frame.columns})
        for frame in frames
    ]
    frame = pl.concat(frames, how="diagonal_relaxed")
    return batch.holding(frame.cast({pl.Null: pl.Categorical}))


def read_batches(
    source: Tabular, required: Columns, optional: Columns | None = None, keep: Keep | None = None
) -> Iterator[Table]:
    """Streams what `read_table` reads, in one or more batches of rows."""
    wanted = {
        name: [theirs] if isinstance(theirs, str) else list(theirs)
        for name, theirs in {**(optional or {}), **required}.items()
    }
    sheets = open_sheets(source, itertools.chain(*wanted.values()))
    label = str(source) if isinstance(source, str | Path) else sheets[0].name
    if not keep:
        _check_length(label, sum(sheet.num_rows for sheet in sheets))
    parts: tuple[Part, ...] = ()
    own_names: dict[str, str] = {}
    position, is_saved = 0, not isinstance(source, Frame | Sheet)
    for sheet in sheets:
        found = _find_columns(sheet, wanted)
        if missing := [wanted[name][0] for name in required if name not in found]:
            raise UserError(headers.missing_message(sheet.name, sheet.header, missing))
        own_names |= {name: sheet.header[place].strip() for name, place in found.items()}
        parts += (Part(position, sheet.name, sheet.first_row),)
        no_rows = pl.DataFrame(schema={ROW: pl.UInt32} | {name: _empty_type(name) for name in found})
        yield (table := Table(label, no_rows, parts, own_names))
        places = sorted(set(found.values()))
        with _readable(sheet.name), closing(_one_ahead(sheet.batches(places))) as batches:
            for arrays in batches:
                cells = {name: arrays[places.index(place)] for name, place in found.items()}
                frame = _records(table, cells, position, keep or {}, is_saved)
                position += len(arrays[0])
                yield table.holding(_without_totals(frame, required))


def read_sample(source: Tabular, wanted: Iterable[str]) -> pl.DataFrame:
    """The first rows of every named column, under the file's own names. `wanted` helps to find the header."""
    sheet = open_sheets(source, wanted, first_only=True)[0]
    places = {name.strip(): place for place, name in enumerate(sheet.header) if name.strip()}
    with _readable(sheet.name), closing(sheet.batches(list(places.values()))) as batches:
        arrays = next(batches, None) or [pa.nulls(0)] * len(places)
    flat = (pa.nulls(len(cells)) if pa.types.is_struct(cells.type) else cells for cells in arrays)
    columns = (_cleaned(pl.Series(_decoded(cells[:_SAMPLE_ROWS])), "", False) for cells in flat)
    return pl.DataFrame(dict(zip(places, columns, strict=True))).with_columns(pl.col(pl.String).str.head(100))


def open_sheets(source: Tabular, wanted: Iterable[str], first_only: bool = False) -> list[Sheet]:
    runtime.refuse_after_fork()
    if isinstance(source, Frame):
        return [formats.open_frame(source)]
    if isinstance(source, Sheet):
        return [source]
    keys, sheets = {headers.key(name) for name in wanted}, []
    paths = find_files(source) if isinstance(source, str | Path) else source
    for path in paths[:1] if first_only else paths:
        with _readable(str(path)):
            opened = formats.open_file(path, keys)
        if not opened:
            raise UserError(f"{path} is empty. Give a table with a header row.")
        # A workbook's other sheets are notes or look-ups, unless they have the same columns.
        scores = [headers.likeness(sheet.header, keys)[0] for sheet in opened]
        sheets += [sheet for sheet, score in zip(opened, scores, strict=True) if score == max(scores)]
    return sheets


def short_name(source: Tabular) -> str:
    """What a report calls a table: with no folder or address."""
    if isinstance(source, str | Path):
        return Path(source).name
    return source.name if isinstance(source, Sheet) else "a DataFrame"


def find_files(source: str | Path) -> list[Path]:
    """The files that a path, a folder of parts or a glob names, sorted."""
    if urls.is_url(source):
        raise UserError(
            "A URL is given where a file belongs. Give a database as --data, and name its tables."
        )
    path = Path(source).expanduser()
    if path.is_dir():
        paths = [part for part in path.rglob("*") if part.name.lower().endswith(formats.SUFFIXES)]
        paths = [part for part in paths if not re.search(r"(^|/)[._]", part.relative_to(path).as_posix())]
    else:
        paths = [path] if path.exists() else [Path(name) for name in glob.glob(str(path))]  # noqa: PTH207
    if not any(part.is_file() for part in paths):
        raise UserError(f"No file is at {source}. Check the path.")
    return sorted(part for part in paths if part.is_file())


def find_table(folders: Iterable[Path], name: str) -> Path | None:
    """Finds a table of a database export by its name, in any letter case and format, or a folder of parts."""
    for folder in folders:
        entries = {entry.name.lower(): entry for entry in folder.iterdir()} if folder.is_dir() else {}
        for suffix in (".parquet", *formats.SUFFIXES, ""):
            if name + suffix in entries:
                return entries[name + suffix]
    return None


def _find_columns(sheet: Sheet, wanted: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Our names to places in the header."""
    found = {}
    for name, choices in wanted.items():
        for theirs in choices:
            places = [place for place, cell in enumerate(sheet.header) if headers.fitting([cell], theirs)]
            if len(places) > 1:
                raise UserError(
                    f"{sheet.name} has more than one column named {theirs}. Remove or rename one."
                )
            if places:
                found[name] = places[0]
                break
    return found


def _one_ahead(batches: Batches) -> Batches:
    """Decodes each batch while the one before it is being cleaned."""
    with closing(batches), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (arrays := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield arrays
    pa.default_memory_pool().release_unused()


def _empty_type(name: str) -> pl.DataType:
    return pl.Categorical() if name.endswith("_id") else pl.Object() if name == "text" else pl.Null()


def _check_length(name: str, length: int) -> None:
    if length > limits.ROWS:
        raise UserError(f"{name}: more than {limits.ROWS:,} rows, the limit. Extract fewer patients.")


@contextmanager
def _readable(name: str) -> Iterator[None]:
    """Turns what the libraries raise about a damaged file into a message that names the file."""
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, UnicodeError, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise UserError(
            f"{name} is damaged, is not what its name says, or has nested cells. Export it again."
        ) from None


def _records(
    table: Table, cells: Mapping[str, pa.Array], start: int, keep: Keep, is_saved: bool
) -> pl.DataFrame:
    """A batch as a frame. Rows are chosen first, so that nothing of the others is ever held."""
    rows = pl.int_range(start, start + len(next(iter(cells.values()))), dtype=pl.UInt32, eager=True).alias(
        ROW
    )
    table = table.holding(rows.to_frame())
    if keep:
        tests = [
            test(_column(table, name, cells[name], is_saved)) for name, test in keep.items() if name in cells
        ]
        table = table.filter(pl.any_horizontal(pl.lit(False), *tests))
        chosen = (table[ROW] - start).to_arrow()
        cells = {name: column.take(chosen) for name, column in cells.items()}
        cells |= (
            {"text": _decoded(cells["text"])} if "text" in cells else {}
        )  # Its dictionary has every note.
    return table.frame.with_columns(_column(table, name, column, is_saved) for name, column in cells.items())


def _decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def _column(table: Table, name: str, cells: pa.Array, is_saved: bool) -> pl.Series:
    """Cleans and checks each distinct value once, since most cells are repeats."""
    if pa.types.is_struct(cells.type):
        raise pa.ArrowTypeError(name)
    if pa.types.is_dictionary(cells.type):
        cells.validate(full=True)
    elif (name.endswith("_id") and pa.types.is_integer(cells.type)) or (
        name == "text" and cells.type in (pa.string(), pa.large_string())
    ):
        cells = cells.dictionary_encode()
    values, places = (
        (cells.dictionary, cells.indices) if pa.types.is_dictionary(cells.type) else (cells, None)
    )
    distinct = pl.Series(name, values)

    def spread(per_value: pl.Series) -> pl.Series:
        return per_value if places is None else per_value.gather(pl.Series(places))

    if distinct.dtype != pl.String or not _is_tidy(distinct):
        distinct = _cleaned(distinct, name, is_saved)
        if distinct.dtype != pl.String:
            return spread(as_notes(distinct) if name == "text" else distinct)
        limit = limits.NOTE_CHARACTERS if name == "text" else limits.CELL_CHARACTERS
        faults = {f"over {limit:,} characters, the limit": distinct.str.len_chars() > limit}
        if is_saved and name != "text":
            faults["it runs over lines"] = distinct.str.contains("\n", literal=True)
        for fault, is_wrong in faults.items():
            if is_wrong.any():
                table.refuse(name, spread(is_wrong), f"{fault}. Look for a quote that never closes.")
    if name == "text":
        return spread(as_notes(distinct))
    # Polars keeps every category for good, and the times of events run to tens of millions.
    return spread(distinct if name.partition(" ")[0] == "time" else distinct.cast(pl.Categorical))


def _is_tidy(text: pl.Series) -> bool:
    """Whether there is surely nothing to clean or refuse, which one pass tells for most columns."""
    cell = pl.first()
    is_suspect = cell.str.contains(_UNTIDY) | (cell.str.len_bytes() > limits.CELL_CHARACTERS)
    return not text.to_frame().select(is_suspect.any()).item()


def _cleaned(cells: pl.Series, name: str, is_saved: bool) -> pl.Series:
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    is_typed = cells.dtype.is_numeric() or cells.dtype in (
        pl.Date,
        pl.Datetime,
        pl.Duration,
        pl.Boolean,
        pl.Null,
    )
    if is_typed and not name.endswith("_id"):
        return cells
    text = as_text(cells).str.strip_chars()
    text = text.set(text.is_in(_EMPTY) | (text.str.strip_chars("-") == ""), None)
    if is_saved and text.str.starts_with("'").any():
        text = files.unescape_formulas(text)
    if name.endswith("_id") and text.str.ends_with(".0").all():  # As pandas saves whole numbers with a gap.
        text = text.str.replace(r"^(-?\d{1,15})\.0$", "$1")
    if name != "text" and not name.endswith("_id") and (is_wide := text.str.contains(_WIDE_NUMBER)).any():
        text = text.str.normalize("NFKC").zip_with(is_wide, text)
    return text


def _without_totals(frame: pl.DataFrame, required: Collection[str]) -> pl.DataFrame:
    if not any(frame[name].null_count() for name in required):
        return frame
    texts = frame.select(pl.col(pl.Categorical))
    is_total = pl.any_horizontal(pl.lit(False), *(matches(column, f"^{formats.TOTALS}") for column in texts))
    lacks_some = pl.any_horizontal(frame[name].is_null() for name in required)
    return frame.filter(~pl.all_horizontal(pl.exclude(ROW).is_null()) & ~(is_total & lacks_some))
