"""Discharge summaries, from the text that is attached to a DocumentReference."""

import base64
import email.message
import html.parser
import re

import polars as pl

from medcas_jax.errors import UserError
from medcas_jax.records.readers.export import NO_SUMMARY, SUMMARY, in_order_of_text, link_by_time
from medcas_jax.records.readers.fhir.bulk import Bulk
from medcas_jax.records.readers.fhir.encounters import Encounters
from medcas_jax.records.readers.fhir.references import Directory
from medcas_jax.records.readers.fhir.resources import Attachment, DocumentReference
from medcas_jax.records.source import KEYS
from medcas_jax.tables import limits
from medcas_jax.tables.table import Table

# LOINC's discharge summaries by a physician or a hospital, and SNOMED's.
_SUMMARY_CODES = {"18842-5", "11490-0", "28655-9", "34105-7", "34106-5", "373942005"}
_COLUMNS = {
    **dict.fromkeys(KEYS, pl.Categorical),
    "date": pl.String,
    "text": pl.Object,
    "characters": pl.Int64,
    "is_superseded": pl.Boolean,
}


def read(bulk: Bulk, people: Directory, encounters: Encounters, is_required: bool) -> Table | None:
    """Each admission's summaries; or all its notes, if the export marks no document as a summary."""
    has_summaries = any(_is_summary(one) for _, one in bulk.each(DocumentReference))
    admitted, rows = {visit for _, visit, _ in encounters.admitted}, []
    for row, one in bulk.each(DocumentReference):
        visits = [encounters.owners.find(reference) for reference in one.context.encounter]
        visit = next((visit for visit in visits if visit in admitted), None)
        if (_is_summary(one) and (visit or not visits)) if has_summaries else visit:
            texts = (_text(content.attachment) for content in one.content)
            text = next(filter(None, texts), None)
            about = (people.find(one.subject), visit, one.date)
            rows.append((row, *about, text, len(text or ""), one.status == "superseded"))
    notes = bulk.table(rows, _COLUMNS)
    bulk.ledger.count(
        "dropped", "Note with no plain text or HTML inline", notes["text"].null_count(), "notes"
    )
    if not notes["text"].count():
        if not is_required:
            return None
        raise UserError(
            f"{bulk.folder} has no DocumentReference of an admission with plain text or HTML in its "
            "attachment's data. Export the notes inline."
        )
    if not has_summaries:
        bulk.ledger.assumptions.append(
            "No document is a discharge summary, so all of a stay's notes are read."
        )
    too_long = notes["characters"] > limits.NOTE_CHARACTERS
    notes.refuse("data", too_long, f"over {limits.NOTE_CHARACTERS:,} characters, the limit. Leave it out.")
    notes = notes.filter(notes["text"].is_not_null())
    notes = notes.assign(text_time=encounters.clock.read(notes, "date"))
    spans = encounters.visits.frame.filter(pl.col("visit_id").cast(pl.String).is_in(list(admitted)))
    notes = link_by_time(notes, notes["text_time"], spans.select(*KEYS, "admit_time", "discharge_time"))
    # Some exports call every note superseded but the patient's latest.
    is_old = notes["is_superseded"] & (2 * notes["is_superseded"].sum() <= len(notes))
    bulk.ledger.count("dropped", "Note that is superseded", int(is_old.sum()), "notes")
    return in_order_of_text(notes.filter(~is_old).select(*KEYS, "text", "text_time"), None)


def _is_summary(document: DocumentReference) -> bool:
    return any(
        concept.codes & _SUMMARY_CODES
        or (
            re.search(SUMMARY, concept.words, re.IGNORECASE)
            and not re.search(NO_SUMMARY, concept.words, re.IGNORECASE)
        )
        for concept in (document.type, *document.category)
    )


def _text(attachment: Attachment) -> str:
    """Nothing unless it is plain text or HTML, in base64. An address is never followed."""
    header = email.message.Message()
    header["content-type"] = attachment.content_type
    if header.get_content_type() not in ("text/plain", "text/html", "application/xhtml+xml"):
        return ""
    try:
        text = base64.b64decode(attachment.data).decode(header.get_content_charset("utf-8"), "replace")
    except ValueError, LookupError:
        return ""
    return (text if header.get_content_type() == "text/plain" else _Words.of(text)).strip()


class _Words(html.parser.HTMLParser):
    """The words of a page, without its markup, styles and scripts."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []

    @classmethod
    def of(cls, page: str) -> str:
        parser = cls()
        parser.feed(page)
        parser.close()
        return " ".join(parser.pieces)

    def handle_data(self, data: str) -> None:
        if data.strip() and self.cdata_elem is None:
            self.pieces.append(data.strip())
