"""The codes and notes of each stay, as far as they were written before the next stay began."""

import collections
import datetime

import numpy as np
import polars as pl
from scipy import sparse

from medcas_jax.codes import systems
from medcas_jax.codes.groups import incidence
from medcas_jax.records import limits
from medcas_jax.records.flow import Ledger
from medcas_jax.records.source import KEYS
from medcas_jax.records.visit_codes import VisitCodes
from medcas_jax.records.visits import refuse_visits
from medcas_jax.tables import dates
from medcas_jax.tables.table import Table


def coded_by(
    found: VisitCodes,
    visits: pl.DataFrame,
    stays: pl.DataFrame,
    coding_days: float | None,
    as_of: datetime.datetime,
    ledger: Ledger,
) -> VisitCodes:
    """Leaves out the undated codes of the stays that ended under `coding_days` before `as_of`."""
    if not coding_days:
        return found
    is_waiting = stays["last_seen"] > as_of - datetime.timedelta(days=coding_days)
    waiting = visits.filter(is_waiting.gather(visits["stay"]), ~pl.col("in_progress"))["visit"]
    is_undated = pl.col("code_time").is_null() if "code_time" in found.rows else pl.lit(True)
    rows = found.rows.remove(pl.col("visit").is_in(waiting.implode()) & is_undated)
    ledger.count(
        "dropped", "Code not yet written at --as_of, by --coding_days", len(found.rows) - len(rows), "codes"
    )
    return found._replace(rows=rows)


def stay_codes(
    found: VisitCodes, visits: pl.DataFrame, num_stays: int, as_of: datetime.datetime, ledger: Ledger
) -> tuple[sparse.csr_array, np.ndarray, list[str]]:
    """Pools the codes of each stay's visits.

    Args:
        found: The codes.
        visits: In order: `visit`, `stay`, `in_progress`, and the `deadline` for what is written.
        num_stays: How many stays there are.
        as_of: The time after which nothing is known.
        ledger: Takes what is left out.

    Returns:
        Stays by codes; each stay's first-listed diagnosis, or -1; and the names of the codes that a stay has.
    """
    known = visits.with_row_index("order").filter(~pl.col("in_progress")).lazy()
    rows = found.rows.lazy().join(known.select("visit", "order", "stay", "deadline"), on="visit")
    if "code_time" in found.rows:
        rows = _written_in_time(rows, "code_time", as_of, "Code", ledger)
    return _pooled(rows.select("order", "stay", pl.col("^code(_rank)?$")).collect(), found, num_stays, ledger)


def _pooled(
    rows: pl.DataFrame, found: VisitCodes, num_stays: int, ledger: Ledger
) -> tuple[sparse.csr_array, np.ndarray, list[str]]:
    is_used = np.zeros(len(found.names), bool)
    is_used[rows["code"].unique()] = True
    names = [name for name, used in zip(found.names, is_used, strict=True) if used]
    rows = rows.with_columns(code=(np.cumsum(is_used, dtype=np.int32) - 1)[rows["code"].to_numpy()])
    matrix = incidence(rows["stay"].to_numpy(), rows["code"].to_numpy(), (num_stays, len(names)))
    ledger.count("dropped", "Repeat of a stay's code", len(rows) - matrix.nnz, "codes")
    return matrix, _principal(rows, matrix, names), names


def check_code_counts(table: Table, stays: pl.DataFrame, matrix: sparse.csr_array) -> None:
    complaint = f"this stay has more than {limits.CODES_PER_STAY:,} codes, the limit. Keep its billed codes."
    refuse_visits(table, stays.filter(np.diff(matrix.indptr) > limits.CODES_PER_STAY), "visit_id", complaint)


def stay_notes(
    notes: Table, visits: pl.DataFrame, as_of: datetime.datetime, date_order: str | None, ledger: Ledger
) -> pl.DataFrame:
    """Each `stay`'s distinct notes as one `text`: visit by visit, in the order of their rows."""
    written = dates.read_times(notes, ["text_time"], date_order)
    rows = written.with_columns(*(notes[name] for name in KEYS), notes["text"]).drop_nulls("text")
    known = visits.select(*KEYS, "stay", "in_progress", "deadline").with_row_index("order")
    rows = rows.with_row_index("place").join(known, on=KEYS, how="left")
    ledger.count("dropped", "Note of no stay", rows["stay"].null_count(), "notes")
    rows = _written_in_time(
        rows.lazy().filter(~pl.col("in_progress")), "text_time", as_of, "Note", ledger
    ).collect()
    texts = collections.defaultdict(list)
    for stay, text in rows.sort("order", "place").select("stay", "text").iter_rows():
        texts[stay].append(text)
    joined = ["\n\n".join(dict.fromkeys(own)) for own in texts.values()]
    return pl.DataFrame(
        {"stay": list(texts), "text": joined}, {"stay": rows["stay"].dtype, "text": pl.Object}
    )


def _written_in_time(
    rows: pl.LazyFrame, column: str, as_of: datetime.datetime, what: str, ledger: Ledger
) -> pl.LazyFrame:
    is_unknown = (pl.col(column) > as_of).fill_null(False)
    is_late = (dates.latest(pl.col(column)) >= pl.col("deadline")).fill_null(False) & ~is_unknown
    counts = rows.select(
        is_unknown.sum().alias("after --as_of"), is_late.sum().alias("once the next stay had begun")
    )
    for when, (number,) in counts.collect().to_dict().items():
        ledger.count("dropped", f"{what} written {when}", number, f"{what.lower()}s")
    return rows.remove(is_unknown | is_late)


def _principal(rows: pl.DataFrame, matrix: sparse.csr_array, names: list[str]) -> np.ndarray:
    """The diagnosis of lowest rank in a stay's first visit with ranks; else its only diagnosis, if so."""
    is_diagnosis = np.array(
        [systems.kind_of(name.partition(":")[0]) == "diagnosis" for name in names], np.int64
    )
    principal = np.where(matrix @ is_diagnosis == 1, matrix @ (is_diagnosis * np.arange(len(names))), -1)
    if "code_rank" in rows:
        is_ranked = pl.col("code_rank").is_not_null() & pl.col("code").is_in(
            np.flatnonzero(is_diagnosis).tolist()
        )
        ranked = rows.lazy().filter(is_ranked)
        lowest = ranked.join(
            ranked.group_by("order").agg(pl.min("code_rank")), on=["order", "code_rank"], how="semi"
        )
        first = lowest.sort("order", "code").unique("stay", keep="first").collect()
        principal[first["stay"].to_numpy()] = first["code"].to_numpy()
    return principal
