"""A simulated psychiatric unit: admissions, codes and discharge summaries of invented patients.

The risk of readmission depends on demographics, on themes that a note mentions only some of the time, and on
a frailty that nothing records. So notes carry a real but weak signal, as in "Hard for humans, hard for
machines: predicting readmission after psychiatric hospitalization using narrative notes".
"""

import functools
import itertools
import math
import random
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.simulation import psychiatric_sentences as sentences

MAX_PATIENTS = 200_000
_START, _END = datetime(2009, 1, 1), datetime(2016, 12, 31)
_ICD10_FROM = datetime(2015, 10, 1)
_SLOT = re.compile(r"<([^>]*)>|\{(\w+)\}")
_SYLLABLES = [first + vowel for first in "bdhlmnprstvz" for vowel in "aeiou"]


class _Theme(NamedTuple):
    """How common a theme is, what it adds to the log odds of readmission, and its ICD-9 and ICD-10 codes."""

    share: float
    log_odds: float
    codes: tuple[tuple[str, str], ...] = ()


_DIAGNOSES = {
    "depression": _Theme(0.40, -0.2, (("29633", "F332"), ("311", "F329"), ("3090", "F4321"))),
    "psychosis": _Theme(0.20, 0.8, (("29530", "F200"), ("29570", "F259"), ("2989", "F29"))),
    "mania": _Theme(0.13, 0.1, (("29644", "F312"), ("29680", "F319"))),
    "substances": _Theme(0.12, 0.55, (("30390", "F1020"), ("30400", "F1120"), ("30420", "F1420"))),
    "self_harm": _Theme(0.08, 0.5, (("30183", "F603"), ("V6284", "R45851"), ("31234", "F6381"))),
    "anxiety": _Theme(0.07, -0.2, (("30981", "F4310"), ("30001", "F410"), ("3071", "F5000"))),
}
_CIRCUMSTANCES = {
    "homelessness": _Theme(0.15, 0.7),
    "conflict": _Theme(0.25, 0.45),
    "support": _Theme(0.35, -0.7),
    "nonadherence": _Theme(0.25, 0.65),
}
_THEMES = {**_DIAGNOSES, **_CIRCUMSTANCES, "postpartum": _Theme(0.1, -0.7), "medical": _Theme(0, 0)}
_COMORBIDITIES = (("25000", "E119"), ("496", "J449"), ("4280", "I509"), ("5859", "N189"), ("5715", "K7460"))
_MEDICAL_REASONS = (("486", "J189"), ("78650", "R079"), ("6826", "L03115"), ("27651", "E860"))
_RACES = {"White": 72, "Black": 10, "Asian": 4, "Other": 9, "Unknown": 5}


def simulate_psychiatric_unit(
    num_patients: int = 1600, seed: int = 0, *, words_per_note: int = 200
) -> pd.DataFrame:
    """Simulates eight years of a unit, in the plain format.

    A patient has about 1.4 psychiatric stays (`service` is `psychiatry`), of which about 22% are followed by
    a readmission within 180 days. Some readmissions are to `medicine`, and have no note. A stay's first row
    has its primary diagnosis and its note.

    Args:
        num_patients: How many patients.
        seed: The same seed gives the same table.
        words_per_note: The mean length of a note.

    Raises:
        UserError: If the number of patients is not from 1 to `MAX_PATIENTS`.
    """
    if not 1 <= num_patients <= MAX_PATIENTS:
        raise UserError(
            f"Cannot simulate {num_patients:,} patients. Give a number from 1 to {MAX_PATIENTS:,}."
        )
    rows = [
        row
        for number in range(num_patients)
        for row in _patient_rows(f"P{number + 1:06d}", f"{seed}/{number}", words_per_note)
    ]
    table = pd.DataFrame(rows).assign(simulated=1)
    return table.astype(dict.fromkeys(("admit_time", "discharge_time", "death_time"), "datetime64[us]"))


def _patient_rows(patient_id: str, seed: str, words_per_note: int) -> Iterator[dict[str, Any]]:
    # Wording has its own stream, so the length of notes does not change who is readmitted.
    rng, wording = random.Random(seed), random.Random(f"{seed}/wording")
    age, sex = min(18 + rng.gammavariate(2.6, 10), 90), rng.choice("FM")
    race = rng.choices(list(_RACES), list(_RACES.values()))[0]
    insurance = rng.choices(["Private", "Medicaid", "Medicare", "Public"], [66, 17, 8 + 90 * (age > 65), 4])[
        0
    ]
    comorbidities = [codes for codes in _COMORBIDITIES if rng.random() < age / 330]
    diagnosis = rng.choices(list(_DIAGNOSES), [theme.share for theme in _DIAGNOSES.values()])[0]
    lasting = [name for name, theme in _CIRCUMSTANCES.items() if rng.random() < theme.share]
    log_odds = -2.95 + 0.55 * len(comorbidities) + 0.85 * (insurance != "Private") + 0.15 * (sex == "M")
    log_odds += rng.gauss(0, 0.7)

    first = admit = _START + timedelta(days=rng.randrange((_END - _START).days - 30), hours=rng.randrange(24))
    stays: list[tuple[datetime, datetime, int, list[tuple[str, str]], str | None]] = []
    death, is_psychiatric = None, True
    while (discharge := admit + timedelta(days=2 + int(rng.expovariate(1 / 7)), hours=3)) < _END:
        themes = [diagnosis, *(name for name in lasting if rng.random() < 0.85)]
        themes += [name for name in _DIAGNOSES if name != diagnosis and rng.random() < 0.1]
        if sex == "F" and age < 42 and not stays and rng.random() < _THEMES["postpartum"].share:
            themes.append("postpartum")
        codes = [rng.choice(_DIAGNOSES[name].codes) for name in themes if name in _DIAGNOSES]
        age_now = int(age + (admit - first).days / 365.25)
        text = None
        if is_psychiatric:
            text = _note(wording, age_now, sex, themes + ["medical"] * bool(comorbidities), words_per_note)
        else:
            codes.insert(0, rng.choice(_MEDICAL_REASONS))
        stays.append((admit, discharge, age_now, codes + comorbidities, text))

        risk = 1 / (1 + math.exp(-log_odds - sum(_THEMES[name].log_odds for name in themes)))
        if rng.random() < 0.004 * (1 + 2 * len(comorbidities)):
            death = discharge + timedelta(days=rng.randint(2, 300))
            break
        if rng.random() < risk:
            wait_days = 1 + 178 * rng.random() ** 1.8
        elif rng.random() < 0.1 + 0.6 * risk:
            wait_days = 182 + rng.expovariate(1 / 300)
        else:
            break
        admit, is_psychiatric = discharge + timedelta(hours=int(24 * wait_days)), rng.random() < 0.8

    for number, (admit, discharge, age_now, codes, text) in enumerate(stays, 1):
        is_icd10 = discharge >= _ICD10_FROM
        for position, pair in enumerate(codes):
            yield {
                "patient_id": patient_id,
                "visit_id": f"{patient_id}-{number}",
                "admit_time": admit,
                "discharge_time": discharge,
                "code": pair[is_icd10],
                "code_system": "icd10cm" if is_icd10 else "icd9cm",
                "code_rank": position + 1,
                "death_time": death if death and death < _END else None,
                "followup_end": _END,
                "age": age_now,
                "sex": sex,
                "race": race,
                "insurance": insurance,
                "service": "psychiatry" if text else "medicine",
                "text": None if position else text,
            }


def _note(rng: random.Random, age: int, sex: str, themes: list[str], mean_words: int) -> str:
    """Writes a summary that leaves out some true themes, and now and then brings up a false one."""
    told = [name for name in themes if rng.random() < 0.85]
    told += [name for name in _CIRCUMSTANCES if rng.random() < 0.04]
    count = max(5, round(mean_words / 7.2 * rng.lognormvariate(-0.045, 0.3)))
    sections = {title: _draw(rng, lines, round(0.14 * count)) for title, lines in sentences.ROUTINE.items()}
    for name in told:
        title, lines = sentences.THEMES[name]
        sections[title] += _draw(rng, lines, max(1, round(0.3 * count / max(len(told), 2))))
    paragraphs = [f"DISCHARGE SUMMARY\n{age} year old {'woman' if sex == 'F' else 'man'}."]
    for title, chosen in sections.items():
        rng.shuffle(chosen)
        paragraphs.append(f"{title.upper()}:\n{' '.join(chosen)}")
    return _fill(rng, "\n\n".join(paragraphs))


def _draw(rng: random.Random, lines: str, count: int) -> list[str]:
    """Picks sentences, repeating none until all have been used."""
    options = lines.splitlines()
    return list(itertools.islice(itertools.cycle(rng.sample(options, len(options))), count))


def _fill(rng: random.Random, template: str) -> str:
    def fill_slot(slot: re.Match[str]) -> str:
        match slot[2]:
            case None:
                return _fill(rng, rng.choice(slot[1].split("|")))
            case "name":
                return _invented_word(
                    int(9_000 * rng.random() ** 1.3), ("nby", "lton", "ndel", "wen")
                ).title()
            case "drug":
                return _invented_word(int(2_400 * rng.random() ** 2), ("pine", "zole", "xetine", "lam"))
            case "kin":
                return rng.choice(sentences.RELATIVES)
            case "dose":
                return str(rng.randrange(50, 110, 5))
        return str(rng.randint(2, 9))

    return _SLOT.sub(fill_slot, template)


@functools.cache
def _invented_word(number: int, endings: tuple[str, ...]) -> str:
    """Names and medicines give the vocabulary the long tail that real notes have."""
    number, ending = divmod(number, len(endings))
    second, first = divmod(number, len(_SYLLABLES))
    return _SYLLABLES[first] + _SYLLABLES[(second + 7 * first) % len(_SYLLABLES)] + endings[ending]
