"""Which spare columns look like ours, by name and by value. Used to stop and suggest, never to read."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from medcas_jax.codes import systems
from medcas_jax.codes.maps import DIAGNOSES, ICD_SYSTEMS
from medcas_jax.records import details
from medcas_jax.tables import dates, headers
from medcas_jax.tables.table import as_text, matches

_ID = "(id|key|nbr|num|number|no|nr|nummer)"
# What other layouts call our columns, as `headers.key` spells it, the surest first.
_USUAL_NAMES = {
    "patient_id": (
        rf"(patient|pat|subject|person|member|bene|desynpuf|study|patienten){_ID}?$|mrn$|.*visitlink$",
        "id$",
    ),
    "visit_id": (
        rf".*(visit|hadm|encounter|enc|clm|claim|stay|admission|spell|fall){_ID}$|.*csn|keynrd$|encounter$",
        "id$",
    ),
    "admit_time": (r"(?!.*read).*(adm|aufnahme|entree|ingreso)", r".*(start|begin|from)"),
    "discharge_time": (
        r".*(disch|dschrg|dsch|entlass|sortie|egreso)|dis|dc",
        r".*(stop|end|thru|separation)",
    ),
    "death_time": (r".*(death|deceased|died|expir|sterbe|todes|deces|defuncion)|dod$",),
    "birth_time": (r".*(birth|geburt|naissance|nacimiento)|dob$",),
    "admit_day": (r".*daystoevent$",),
    "length_of_stay": (r"los(days)?$|.*lengthofstay|verweildauer",),
    "discharge_status": (
        r".*disposition|.*(disch|dschrg|dc).*(status|stus|location|dest|disp)|dispuniform|dischargedto",
    ),
    "died": (r".*(expire|death|deceased|died|mortality)|dead$",),
    "sex": (r"gender$|benesex|female$|geschlecht$",),
    "text": (r".*(note|summary)(text)?$",),
}
_CODE_NAME = (
    r"(icd|dx|diag|dgns|i10dx|reasoncode)(?!.*(date|time|version|type|desc|name|poa|seq|rank|prcdr|proc|pcs))"
)
_MOST = 0.9
_LONGEST_USUAL_STAY = 60 * dates.DAY
_GENERATION = 3650 * dates.DAY


class FirstRows:
    """The first rows of one table.

    Attributes:
        found: Our names to the columns that hold them. What is suggested is added.
    """

    def __init__(self, rows: pl.DataFrame, found: Mapping[str, str]) -> None:
        self.rows, self.found = rows, dict(found)
        self._times: dict[str, pl.Series | None] = {}

    def spare(self) -> list[str]:
        taken = {headers.key(column) for column in self.found.values()}
        return [column for column in self.rows.columns if headers.key(column) not in taken]

    def times(self, column: str) -> pl.Series | None:
        """A column as times, if that is what nearly all of its filled cells are."""
        if column not in self._times:
            cells = self.rows[column]
            may_be = dates.likely_times(cells.drop_nulls().head(20)).count() or not cells.count()
            times = dates.likely_times(cells) if may_be else None
            self._times[column] = (
                times if times is not None and times.count() >= _MOST * cells.count() else None
            )
        return self._times[column]

    def own_times(self, name: str) -> pl.Series | None:
        return self.times(self.found[name]) if name in self.found else None

    def by_name(self, name: str, test: Callable[[str], bool] = lambda _: True) -> str | None:
        fitting = (
            one for usual in _USUAL_NAMES[name] for one in self.spare() if re.match(usual, headers.key(one))
        )
        return next(filter(test, fitting), None)

    def by_value(self, test: Callable[[str], bool]) -> str | None:
        return next((column for column in self.spare() if self.rows[column].count() and test(column)), None)


def look_alike(name: str, sample: FirstRows, visits: FirstRows) -> str | None:
    """The spare column of `sample` that seems to hold one of our names. `visits` is the table of visits."""

    def is_dates(column: str) -> bool:
        return sample.times(column) is not None

    def holds(pattern: str) -> Callable[[str], bool]:
        return lambda column: _mostly(matches(sample.rows[column].drop_nulls(), pattern))

    match name:
        case "patient_id" | "visit_id" if sample is not visits and name in visits.found:
            known = as_text(visits.rows[visits.found[name]]).unique().implode()
            shared = sample.by_value(
                lambda column: _mostly(as_text(sample.rows[column]).drop_nulls().is_in(known))
            )
            same = headers.fitting(sample.spare(), visits.found[name])
            return next(iter(same), None) or sample.by_name(name) or shared
        case "admit_time":
            return sample.by_name(name, is_dates) or _earliest_dates(sample)
        case "discharge_time":
            named = sample.by_name(name, lambda one: is_dates(one) and _ends_stays(sample, one, strict=False))
            return named or sample.by_value(lambda column: _ends_stays(sample, column, strict=True))
        case "death_time":
            return sample.by_name(name, is_dates) or sample.by_value(
                lambda one: _ends_lives(sample, one, visits)
            )
        case "birth_time":
            return sample.by_name(name, is_dates)
        case "admit_day" | "length_of_stay":
            return sample.by_name(name, holds(r"^-?\d+([.,]\d+)?$"))
        case "died":
            return sample.by_name(name, holds(r"^(0|1|y|n|yes|no|true|false)$"))
        case "discharge_status":
            named = sample.by_name(name, lambda column: _mostly(_statuses(sample, column).is_not_null()))
            return named or sample.by_value(lambda column: _is_status(sample, column))
        case "visit_class":
            return sample.by_value(lambda column: _is_class(sample.rows[column].drop_nulls()))
    return sample.by_name(name)


def code_columns(sample: FirstRows) -> list[tuple[str, str]]:
    """Pairs of a system and a pattern, for the spare columns that are named like diagnoses."""
    named = [one for one in sample.spare() if re.match(_CODE_NAME, headers.key(one))] or headers.fitting(
        sample.spare(), "code"
    )
    stems = {re.sub(r"(?<!icd)(?<!icd1)\d+$", "*", column, flags=re.IGNORECASE): None for column in named}
    pairs = []
    for pattern in stems:
        cells = pl.concat(as_text(sample.rows[column]) for column in headers.fitting(named, pattern))
        codes = cells.drop_nulls().str.extract(r"^\W*([\w.]+)").drop_nulls().unique().to_list()
        known = {system: sum(systems.is_known(system, code) for code in codes) for system in DIAGNOSES}
        system = max(known, key=known.__getitem__)
        if codes:
            is_icd = 2 * sum(known.values()) > len(codes)
            pairs.append(
                ("code" if "code_system" in sample.found else system if is_icd else "local", pattern)
            )
    return [pair for pair in pairs if pair[0] in ICD_SYSTEMS] or pairs


def _mostly(marks: pl.Series) -> bool:
    return bool(marks.count()) and marks.sum() >= _MOST * marks.count()


def _earliest_dates(sample: FirstRows) -> str | None:
    """Of the columns of dates that are always filled, the earliest that is not of births."""
    filled = {
        one: times
        for one in sample.spare()
        if (times := sample.times(one)) is not None and _mostly(times.is_not_null())
    }
    middles = pl.DataFrame({"column": list(filled), "middle": [times.median() for times in filled.values()]})
    if middles.is_empty():
        return None
    return middles.filter(pl.col("middle") > pl.col("middle").max() - _GENERATION).sort(
        "middle", maintain_order=True
    )["column"][0]


def _ends_stays(sample: FirstRows, column: str, strict: bool) -> bool:
    """Whether a column's dates follow the admissions. If `strict`, by days, and in most rows."""
    admit, times = sample.own_times("admit_time"), sample.times(column)
    if admit is None or times is None:
        return not strict
    lengths = (times.dt.date() - admit.dt.date()).drop_nulls()
    if not strict:
        return 2 * (lengths < 0 * dates.DAY).sum() <= len(lengths)
    is_usual = lengths.is_between(0 * dates.DAY, _LONGEST_USUAL_STAY)
    return (
        2 * len(lengths) > len(times)
        and _mostly(is_usual)
        and 4 * (lengths >= dates.DAY).sum() > len(lengths)
    )


def _ends_lives(sample: FirstRows, column: str, visits: FirstRows) -> bool:
    """Whether some patients have one date each in a column, and it is never before their last visit ended."""
    times, admit = sample.times(column), visits.own_times("admit_time")
    if (
        times is None
        or admit is None
        or _mostly(times.is_not_null())
        or "patient_id" not in sample.found.keys() & visits.found.keys()
    ):
        return False
    discharge = visits.own_times("discharge_time")
    ends = pl.DataFrame(
        {
            "id": as_text(visits.rows[visits.found["patient_id"]]),
            "seen": admit if discharge is None else discharge.fill_null(admit),
        }
    )
    given = (
        pl.DataFrame({"id": as_text(sample.rows[sample.found["patient_id"]]), "time": times})
        .drop_nulls()
        .unique()
    )
    both = given.join(ends.group_by("id").agg(pl.max("seen")), on="id")
    return not given["id"].is_duplicated().any() and _mostly(both["time"].dt.date() >= both["seen"].dt.date())


def _statuses(sample: FirstRows, column: str) -> pl.Series:
    return details.known_statuses(sample.rows[column].drop_nulls())


def _is_status(sample: FirstRows, column: str) -> bool:
    """Small numbers are statuses only if all are a claim's, most are "home", and some patients died."""
    found, is_numbers = _statuses(sample, column), matches(sample.rows[column], r"^\d+$").any()
    kinds = set(found.unique())
    if is_numbers:
        return None not in kinds and details.DIED in kinds and "home" in found.mode()
    return _mostly(found.is_not_null()) and (
        "home" in kinds and bool(kinds & {details.DIED, details.AGAINST_ADVICE})
    )


def _is_class(cells: pl.Series) -> bool:
    is_named = matches(cells, "in.?patient|station.r|^(ip|imp)$").any() or set(as_text(cells.unique())) >= {
        "I",
        "O",
    }
    found = details.known_classes(cells)
    return is_named and not found.has_nulls() and found.n_unique() > 1
