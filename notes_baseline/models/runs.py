"""A saved notes model: `model.json` for its settings and `model.npz` for its numbers. Nothing is pickled."""

import dataclasses
import hashlib
import itertools
import json
import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medcas_jax.errors import UserError
from medcas_jax.inputs.text_encoder import EncoderRecord, open_encoder, saved_encoder
from medcas_jax.storage import files, output
from medcas_jax.storage.arrays import group_of, nested, read_arrays, write_arrays
from notes_baseline.data.copies import digests_with_ids
from notes_baseline.data.dataset import NoteRules, NotesDataset
from notes_baseline.models import features
from notes_baseline.models.classifiers import FAMILIES
from notes_baseline.models.estimator import NoteClassifier
from notes_baseline.models.features import Inputs
from notes_baseline.models.model import NotesModel
from notes_baseline.models.scorers import Calibration
from notes_baseline.settings import ENCODER, Cell, SearchSettings
from notes_baseline.study.scoring import Predictions
from notes_baseline.text import NoteVectors

logger = logging.getLogger(__name__)

FORMAT = 2

_SETTINGS, _ARRAYS = "model.json", "model.npz"


@dataclasses.dataclass(frozen=True, eq=False)
class NotesRun:
    """All that prediction and scoring need.

    Attributes:
        model: The fitted model.
        settings: How it was fitted.
        rules: How its notes were selected and labelled.
        source: A description of its data.
        simulated: Whether that data was invented.
        columns: The coded inputs that had values in training.
        trained_on: The `training_digests` of the notes that it learned from.
        held_out: Its predictions for its own test notes, with patients as numbers.
        format: The version of the files that it came from.
    """

    model: NotesModel
    settings: SearchSettings
    rules: NoteRules
    source: str
    simulated: bool
    columns: tuple[str, ...]
    trained_on: np.ndarray
    held_out: Predictions
    format: int = FORMAT

    @property
    def encoder(self) -> EncoderRecord | None:
        fitted = self.model.transformers.get(ENCODER)
        return fitted and fitted.encoder_[0]

    def inputs(self, dataset: NotesDataset) -> Inputs:
        vectors = self.encoder and NoteVectors.of(
            dataset.notes, open_encoder(self.settings.text_encoder, self.encoder)
        )
        return Inputs.of(dataset, self.settings.by_script, vectors)

    def learned_from(self, dataset: NotesDataset) -> np.ndarray:
        """Returns whether the model learned from each note, in whatever export and under whatever ids."""
        return np.logical_or.reduce(np.isin(_signatures(dataset, self.format), self.trained_on))

    def unseen(self, dataset: NotesDataset) -> np.ndarray:
        """Returns the rows of patients who have no note that the model learned from."""
        groups = dataset.copies.groups
        return np.flatnonzero(~np.isin(groups, groups[self.learned_from(dataset)]))

    def predict(self, dataset: NotesDataset) -> pd.DataFrame:
        """Returns the table that `predict_notes` writes."""
        inputs = self.inputs(dataset)
        return dataset.notes[["patient_id", "visit_id"]].assign(
            **self.model.predict(inputs),
            in_training=self.learned_from(dataset).astype(int),
            known_words=self.model.known_words(inputs),
        )

    def mention_gaps(self, dataset: NotesDataset) -> None:
        """Says which of the model's inputs the data lacks altogether."""
        absent = [name for name in self.columns if name not in dataset.known_columns]
        if absent:
            logger.warning("The data has no %s; the training notes' mean stands in.", ", ".join(absent))


def training_digests(dataset: NotesDataset, rows: np.ndarray) -> np.ndarray:
    """Returns what a run keeps to know these notes again. A form is known only together with its ids."""
    with_ids, alone = _signatures(dataset, FORMAT)[:, rows]
    return np.union1d(with_ids, alone[dataset.copies.is_own[rows]])


def _signatures(dataset: NotesDataset, version: int) -> np.ndarray:
    """Returns (kinds, notes) digests, any of which identifies a note."""
    notes = dataset.notes
    if version == 1:  # It kept the exact text with its ids, so only other line ends can be tried.
        ends = (notes["text"].str.replace(r"\r\n?|\n", end, regex=True) for end in ("\n", "\r\n", "\r"))
        return np.stack([digests_with_ids(notes, texts) for texts in itertools.chain([notes["text"]], ends)])
    return np.stack([digests_with_ids(notes, map(str, dataset.copies.texts)), dataset.copies.texts])


def save_run(folder: Path, run: NotesRun) -> None:
    model = run.model
    arrays = {block: features.learned_arrays(fitted) for block, fitted in model.transformers.items()}
    arrays["scorer"] = model.scorer.to_arrays()
    arrays["held_out"] = run.held_out._asdict()
    arrays["training"] = {"typical": model.typical, "digests": run.trained_on}
    write_arrays(folder / _ARRAYS, nested(arrays))
    saved = {
        "kind": "notes",
        "format": run.format,
        "cell": model.cell._asdict(),
        "setting": model.classifier.setting,
        "calibration": dataclasses.asdict(model.classifier.calibration_),
        "settings": dataclasses.asdict(run.settings),
        "rules": dataclasses.asdict(run.rules),
        "source": run.source,
        "simulated": run.simulated,
        "columns": run.columns,
    }
    files.write_json(folder / _SETTINGS, {**saved, "checksum": _checksum(folder, files.jsonable(saved))})


def load_run(folder: str | Path, text_encoder: str | Path | None = None) -> NotesRun:
    """Opens what `train_notes` saved. `text_encoder` says where its encoder is now, or lets it be downloaded.

    Raises:
        UserError: If it is not there, unfinished, damaged or from a newer release, or lacks its encoder.
    """
    folder = Path(folder).expanduser()
    output.require_whole(folder)
    saved = files.read_json(folder / _SETTINGS) if (folder / _SETTINGS).is_file() else None
    if not isinstance(saved, dict) or saved.get("kind") != "notes":
        raise UserError(f"{folder} holds no notes model. Give --run a folder that train_notes wrote.")
    if isinstance(saved.get("format"), int) and saved["format"] > FORMAT:
        raise UserError(
            f"{folder} has format {saved['format']}, and this release reads up to {FORMAT}. Upgrade medcas."
        )
    checksum = saved.pop("checksum", None)
    if not (folder / _ARRAYS).is_file() or checksum != _checksum(folder, saved):
        raise UserError(f"{folder} is damaged: its files fail their checksum. Restore it, or train it again.")

    arrays = read_arrays(folder / _ARRAYS)
    cell, settings = Cell(**saved["cell"]), SearchSettings(**saved["settings"])
    if saved["format"] == 1:
        settings = dataclasses.replace(settings, by_script=False)
    record = arrays.get(f"{ENCODER}/encoder_", [None])[0]
    if encoder := saved_encoder(record, text_encoder):
        settings = dataclasses.replace(settings, text_encoder=encoder.record["name"])
    transformers = {
        name: features.restored_transformer(name, settings, group_of(arrays, name)) for name in cell.blocks
    }
    classifier = NoteClassifier(cell.model, saved["setting"], settings.seed).restore(
        FAMILIES[cell.model].scorer.from_arrays(group_of(arrays, "scorer")),
        Calibration(**saved["calibration"]),
    )
    model = NotesModel.of(cell, transformers, classifier, arrays["training/typical"])
    rules: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in saved["rules"].items()
    }
    return NotesRun(
        model,
        settings,
        NoteRules(**rules),
        saved["source"],
        saved["simulated"],
        tuple(saved["columns"]),
        arrays["training/digests"],
        Predictions(**group_of(arrays, "held_out")),
        saved["format"],
    )


def _checksum(folder: Path, saved: dict[str, Any]) -> str:
    content = json.dumps(saved, sort_keys=True).encode() + (folder / _ARRAYS).read_bytes()
    return hashlib.sha256(content).hexdigest()
