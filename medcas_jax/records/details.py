"""What a row says of its visit, in our words: its class, how it ended, if it was planned, sex and age."""

import polars as pl

from medcas_jax.tables.table import Table, as_text, classify, matches, per_value

INPATIENT, EMERGENCY, OBSERVATION, OUTPATIENT = "inpatient", "emergency", "observation", "outpatient"
DIED, STILL_IN, TRANSFERRED, AGAINST_ADVICE = "died", "still a patient", "acute hospital", "against advice"

_NOT_ADMITTED = (
    r"out.?patient|\bclinic\b|ambula|\bhome\b|virtual|tele|phone|video|\boffice\b|wellness|appointment"
    r"|day.?(case|surgery|care)"
)
# The first that fits applies. The abbreviations are those of HL7 v2, FHIR and PCORnet.
_CLASSES = (
    (OUTPATIENT, r"non.?in.?patient|pre.?admi|teilstation|^(o|op|p|r|av|oa|amb|hh|vr|fld|prenc)$"),
    (
        INPATIENT,
        r"in.?patient|station.r|admit|admission|hospitali[sz]|newborn|^(i|b|ip|ei|erip|imp|acute|nonac)$",
    ),
    (OBSERVATION, r"observation|short.?stay|^(obs|os|obsenc|ss)$"),
    (EMERGENCY, r"emergen|notfall|urgences|^(e|ed|er|emer|a&e)$"),
    (OUTPATIENT, _NOT_ADMITTED + r"|urgent.?care|hospice|nursing|\bsnf\b|recurring|\blab|imaging|therapy"),
)
# An admission type such as "transfer from clinic" says where the patient came from.
_CLASS_IN_TYPE = (
    (INPATIENT, r"refer|from|via|transfer|admi|observ|in.?patient|emergen|urgent|nursing|telemetry"),
    (OUTPATIENT, _NOT_ADMITTED),
)
# Each status, its codes on a US claim (UB-04), and its words. The first that fits applies.
_STATUSES = (
    (
        "other",
        "70|95|21|87|69|81|83|84|85|86|88|89|90|91|92|93",
        r"^(alive|living|other)$|not (dead|deceased)",
    ),
    (DIED, "20|40|41|42", r"\b(died|dead|death|deceased|expired?|exp|tod|verstorben|d[ée]c[èée]\w*)\b"),
    (STILL_IN, "30", r"still (an? )?(in.?)?patient|still in|not (yet )?discharged|^in.?house$"),
    (AGAINST_ADVICE, "0?7", r"against.*advi|\bl?ama\b|aadvice|self.?discharge|eloped|abscond|gegen .rzt"),
    ("hospice", "50|51", r"hospi[cz]e?\b"),
    ("psychiatric facility", "65", r"psy"),
    ("rehabilitation", "62", r"reha|\birf\b"),
    (
        "nursing facility",
        "0?[345]|43|61|63|64",
        r"nursing|\b(snf|icf|ltc|ltac|ltach|ltch)\b|long.?term|sub.?acute|(non|post).?acute|care home"
        r"|assisted|intermediate|swing",
    ),
    ("home care", "0?[68]", r"home.?(health|care)|home.*(with|w/)|\bhha?\b"),
    ("home", "0?1", r"home|routine|self.?care|usual.*residence"),
    (
        TRANSFERRED,
        "0?[29]|66|82|94",
        r"acute|(short.?term|other|general).*h(o?s|osp)|^transfer(red)?( out)?$|verleg",
    ),
)
# The long numbers are OMOP's concepts.
_SEXES = (("F", r"^(f|female|woman|w|2|8532)(\.0)?$"), ("M", r"^(m|male|man|1|8507)(\.0)?$"))
# 3 is an elective admission on US claims.
_PLANNED = (
    ("no", r"(non|not|\bun)[\W_]*(elect|planned|scheduled)|emerg|urgent"),
    ("yes", r"(^|[^a-z])(elect($|[^r])|planned|scheduled)|same.?day|waiting.?list|^0?3$"),
)
_OLDEST = 125
_MOST_UNKNOWN_STATUSES = 0.1


def known_classes(cells: pl.Series) -> pl.Series:
    return classify(cells, _CLASSES)


def known_statuses(cells: pl.Series) -> pl.Series:
    return classify(cells, [(name, rf"^({codes})(\.0)?$|{words}") for name, codes, words in _STATUSES])


def visit_class(table: Table) -> pl.Series:
    """Each row's class: by `visit_class`, or else by such words as `outpatient` in its admission type."""
    found = known_classes(table["visit_class"])
    complaint = (
        "{} is no class that we know. Write inpatient, emergency, observation or outpatient, "
        "or add visit_class= to --columns if every row is an admission."
    )
    table.refuse("visit_class", table["visit_class"].is_not_null() & found.is_null(), complaint)
    return found.fill_null(classify(table["admission_type"], _CLASS_IN_TYPE)).fill_null(INPATIENT)


def discharge_status(table: Table) -> pl.Series:
    """How each row's visit ended: one of our statuses, or else the row's own words."""
    cells = table["discharge_status"]
    found = known_statuses(cells)
    is_foreign = found.is_null() & matches(cells, r"^\d+$") & ~matches(cells, "^(0+|99)$")
    if is_foreign.sum() > _MOST_UNKNOWN_STATUSES * cells.count():
        complaint = "{} is no status of a US claim. Write words such as home, died and acute hospital."
        table.refuse("discharge_status", is_foreign, complaint)
    return found.fill_null(per_value(cells, lambda text: text.str.to_lowercase().cast(pl.Categorical)))


def is_planned_type(admission_types: pl.Series, planned_types: tuple[str, ...]) -> pl.Series:
    """Marks the admission types that say "planned", or that are among those named."""
    if not planned_types:
        return classify(admission_types, _PLANNED).eq_missing("yes")
    named = [name.strip().lower() for name in planned_types]
    return per_value(admission_types, lambda text: text.str.to_lowercase().is_in(named)).fill_null(False)


def sex(table: Table) -> pl.Series:
    """Spells sex as `F` or `M`. 1 and 2 follow ISO 5218. Columns of 0 and 1, or H and M, do not say."""
    spellings = {value.lower().removesuffix(".0") for value in as_text(table["sex"].unique().drop_nulls())}
    if ({"0", "1"} <= spellings and "2" not in spellings) or ({"h", "m"} <= spellings):
        table.refuse("sex", table.matches("sex", "^[01hm]"), "{} could be either sex. Write F and M.")
    return classify(table["sex"], _SEXES)


def given_age(table: Table) -> pl.Series:
    """The column `age`, with `>89` and `90+`, as de-identified extracts have them, as 90."""
    if table["age"].dtype.is_numeric():
        return table.numbers("age")
    capped = per_value(table["age"], lambda text: text.str.replace(r"^(> ?89|90 ?\+|>= ?90)$", "90"))
    return table.assign(age=capped).numbers("age")


def is_masked_age(age: pl.Expr) -> pl.Expr:
    """Whether an age is near 300, as MIMIC-III writes 90 or over."""
    return age.is_between(290, 320)


def sound_age(age: pl.Expr) -> pl.Expr:
    """The age, 90 where it is masked, and unknown where it is impossible."""
    return pl.when(is_masked_age(age)).then(90.0).when(age.is_between(0, _OLDEST)).then(age)


def completed_years(birth: pl.Expr, time: pl.Expr) -> pl.Expr:
    """Age on the last birthday."""

    def as_number(date: pl.Expr) -> pl.Expr:
        return date.dt.year() * 10_000 + date.dt.month().cast(pl.Int32) * 100 + date.dt.day()

    return ((as_number(time) - as_number(birth)) // 10_000).cast(pl.Float64)


def is_plain_type(admission_type: str) -> bool:
    """Whether an admission type is a word that we know, and not a code that might mean "planned"."""
    cells = pl.Series([admission_type])
    return bool(
        classify(cells, _PLANNED).count() or known_classes(cells).count() or admission_type == "surgery"
    )
