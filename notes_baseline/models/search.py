"""Cross-validation in which each pair of a fold and a setting is fitted once.

The folds are drawn once and the search spaces are finite, so any number of random searches can be read off
one table of fits.
"""

import dataclasses
import functools
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy import sparse, stats
from tqdm import tqdm

from medcas_jax.inputs.text_encoder import open_encoder
from medcas_jax.inputs.words import NOTES_AT_ONCE
from medcas_jax.storage.arrays import Arrays
from notes_baseline.data.dataset import NotesDataset
from notes_baseline.models import features
from notes_baseline.models.classifiers import FAMILIES, Setting, for_all_folds
from notes_baseline.models.features import Inputs
from notes_baseline.settings import SEQUENCE_MODELS, Cell, SearchSettings
from notes_baseline.splits import NoteSplit, assign_folds
from notes_baseline.study.workers import Task, Workers
from notes_baseline.text import NoteVectors
from notes_baseline.topics import NoteTopics

ENOUGH_HELD_OUT = 5_000
"""So many notes choose a setting and calibrate it well, and further folds would only add time."""

_MOST_COUNTS_A_WORKER = 20_000_000  # Each worker has its own copy, and its own features: about 1 GB.


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """How the S settings of one cell did. A higher score means a likelier readmission.

    Attributes:
        cv_auc: (S,) the mean AUC over the folds.
        train_scores: (S, training notes) out of fold, and NaN in the folds that were not held out.
    """

    cv_auc: np.ndarray
    train_scores: np.ndarray

    @property
    def best(self) -> int:
        """The setting that cross-validation picks from the whole space."""
        return int(self.cv_auc.argmax())

    def winners(self, cell: Cell, repeats: int, draws: int, seed: int) -> np.ndarray:
        """Returns the setting that each of `repeats` random searches picks from its own `draws`."""
        rng = np.random.default_rng([seed, zlib.crc32(" ".join(cell).encode())])
        drawn = rng.random((repeats, len(self.cv_auc))).argsort(axis=1)[:, :draws]
        return drawn[np.arange(repeats), self.cv_auc[drawn].argmax(axis=1)]


class Search:
    """Cross-validates cells on one split, and remembers what it has fitted.

    Attributes:
        folds: The fold of each training note.
        scored_folds: How many of them are held out in turn: all, or with many notes up to half.

    Raises:
        UserError: If the training notes are too few for the folds.
    """

    def __init__(
        self,
        dataset: NotesDataset,
        split: NoteSplit,
        settings: SearchSettings | None = None,
        workers: Workers | None = None,
    ) -> None:
        self.dataset, self.split = dataset, split
        self.settings, self.workers = settings or SearchSettings(), workers or Workers()
        self.train_labels = dataset.labels[split.train]
        groups = dataset.copies.groups[split.train]
        self.folds = assign_folds(groups, self.train_labels, self.settings.folds, self.settings.seed)
        self.scored_folds = self.settings.folds
        if len(split.train) > ENOUGH_HELD_OUT:
            needed = math.ceil(self.settings.folds * ENOUGH_HELD_OUT / len(split.train))
            self.scored_folds = min(needed, self.settings.folds // 2)
        # The rows to fit and the rows to score: each fold, and last the test.
        self._rounds = [
            *((split.train[self.folds != n], split.train[self.folds == n]) for n in range(self.scored_folds)),
            (split.train, split.test),
        ]
        self._trials: dict[Cell, Trials] = {}
        self._test_scores: dict[Cell, np.ndarray] = {}
        self.inputs = Inputs.of(dataset, self.settings.by_script, self._encode())
        if self.settings.min_patients > 1:
            shared = self.inputs.counts.shared_words(groups, self.settings.min_patients, split.train)
            self.inputs = self.inputs.with_words(shared)
        if self.inputs.counts.matrix.nnz > _MOST_COUNTS_A_WORKER:
            self.workers = dataclasses.replace(self.workers, jobs=self.workers.jobs or 1)

    def require_words(self) -> None:
        """Refuses, before any work is done, notes that leave some fold no vocabulary."""
        for fit, _ in self._rounds:
            features.new_transformer("tfidf", self.settings).fit(self.inputs.counts[fit])

    def trials(self, cells: Iterable[Cell]) -> dict[Cell, Trials]:
        """Returns the trials of each cell. Ask for many at once: they share work and workers."""
        cells = list(dict.fromkeys(cells))
        new = [cell for cell in cells if cell not in self._trials]
        if any(cell.counts_words for cell in new):
            self.require_words()
        self._cross_validate([cell for cell in new if cell.model in FAMILIES])
        for cell in new:
            if cell.model in SEQUENCE_MODELS:
                self._train_sequence_model(cell)
        return {cell: self._trials[cell] for cell in cells}

    def test_scores(self, last_settings: Mapping[Cell, int]) -> dict[Cell, np.ndarray]:
        """Returns (settings, test notes) scores from fits to all training notes, as far as each last setting.

        The later settings of a space are the slower, so those that no search picked are left unfitted.
        """
        self.trials(last_settings)
        new = {c: last + 1 for c, last in last_settings.items() if last >= len(self._test_scores.get(c, ()))}
        self._test_scores |= {cell: found[0] for cell, found in self._fit(new, [self.scored_folds]).items()}
        return {cell: self._test_scores[cell] for cell in last_settings}

    def tuned_scores(self, cells: Iterable[Cell]) -> dict[Cell, np.ndarray]:
        """Returns each cell's scores of `split.test` at its best setting."""
        best = {cell: trials.best for cell, trials in self.trials(cells).items()}
        return {cell: scores[best[cell]] for cell, scores in self.test_scores(best).items()}

    def out_of_fold(self, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
        """Returns the best setting's scores of the training notes that were held out, and their labels."""
        trials = self.trials([cell])[cell]
        scores = trials.train_scores[trials.best]
        return scores[np.isfinite(scores)], self.train_labels[np.isfinite(scores)]

    def final_topics(self) -> tuple[NoteTopics, np.ndarray]:
        """Returns the topics of the final fit, and every note's shares of them."""
        fitted = self._topics[-1]
        return features.restored_transformer("lda", self.settings, fitted), fitted["shares"]

    def _encode(self) -> NoteVectors | None:
        """Encoding learns nothing and is slow, so it is done once, and kept for a study that resumes."""
        if not self.settings.text_encoder:
            return None
        encoder = open_encoder(self.settings.text_encoder)
        name, texts = f"encoder-{encoder.record['digest']}", self.dataset.notes["text"]
        kept = self.workers.remembered(name, lambda: {"vectors": encoder.embed(texts)})
        return NoteVectors(kept["vectors"], encoder.record)

    @functools.cached_property
    def _topics(self) -> list[Arrays]:
        """Those of each round. Where half the notes are never held out, their topics serve all rounds."""
        if self.scored_folds < self.settings.folds:
            fit = self.split.train[self.folds >= self.scored_folds]
            others = np.setdiff1d(np.concatenate(self.split), fit)
            task = functools.partial(_fit_topics, self.inputs, fit, others, self.settings)
            return [self.workers.run("Learning topics", {"topics": task})["topics"]] * len(self._rounds)
        tasks = {
            f"topics-{number}": functools.partial(_fit_topics, self.inputs, *rows, self.settings)
            for number, rows in enumerate(self._rounds)
        }
        results = self.workers.run("Learning topics", tasks)
        return [results[name] for name in tasks]

    def _cross_validate(self, cells: Sequence[Cell]) -> None:
        everything = {cell: len(FAMILIES[cell.model].settings) for cell in cells}
        for cell, held_out in self._fit(everything, range(self.scored_folds)).items():
            train_scores = np.full((everything[cell], len(self.folds)), np.nan, held_out[0].dtype)
            for number, scores in enumerate(held_out):
                train_scores[:, self.folds == number] = scores
            aucs = [auc(scores, self.train_labels[self.folds == n]) for n, scores in enumerate(held_out)]
            self._trials[cell] = Trials(np.mean(aucs, axis=0), train_scores)

    def _fit(self, counts: Mapping[Cell, int], rounds: Sequence[int]) -> dict[Cell, list[np.ndarray]]:
        """Fits so many of each cell's first settings, and returns their held-out scores in each round."""
        tasks: dict[str, Task] = {}
        names: dict[Cell, list[str]] = {cell: [] for cell in counts}
        for model in dict.fromkeys(cell.model for cell in counts):
            group = {cell: count for cell, count in counts.items() if cell.model == model}
            has_topics = any("lda" in cell.blocks for cell in group)
            for number in rounds:
                name, rows = f"{model}-{zlib.crc32(repr(group).encode()):08x}-{number}", self._rounds[number]
                shares = self._topics[number]["shares"] if has_topics else None
                labels, is_final = self.dataset.labels[rows[0]], number == self.scored_folds
                tasks[name] = functools.partial(
                    _fit_cells, self.inputs, shares, *rows, labels, group, self.settings, is_final
                )
                for cell in group:
                    names[cell].append(name)
        results = self.workers.run("Fitting classifiers", tasks)
        return {cell: [results[name][cell.features] for name in names[cell]] for cell in counts}

    def _train_sequence_model(self, cell: Cell) -> None:
        """One fit, which the first fold stops. It runs in this process, on whatever device JAX has."""
        from notes_baseline.models import neural

        def task() -> Arrays:
            fit, validation = self._rounds[0]
            return {"scores": neural.fit_and_score(cell.model, self.dataset, fit, validation, self.settings)}

        scores = self.workers.remembered(cell.model, task)["scores"][None]
        train_scores, is_held_out = scores[:, self.split.train], self.folds == 0
        train_scores[:, ~is_held_out] = np.nan
        cv_auc = auc(train_scores[:, is_held_out], self.train_labels[is_held_out])
        self._trials[cell] = Trials(cv_auc, train_scores)
        self._test_scores[cell] = scores[:, self.split.test]


def auc(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the AUC of each row of (..., N) scores, with no interval."""
    cases = int(labels.sum())
    ranks = stats.rankdata(scores, axis=-1).astype(np.float64)[..., labels == 1]
    return (ranks.mean(axis=-1) - (cases + 1) / 2) / (len(labels) - cases)


def score_settings(
    model: str,
    fit: sparse.csr_array,
    labels: np.ndarray,
    held_out: sparse.csr_array,
    space: Sequence[Setting],
    seed: int,
) -> np.ndarray:
    """Fits these settings of a model, and returns (settings, held-out notes) scores."""
    return np.stack([scorer.scores(held_out) for scorer in FAMILIES[model].fit(fit, labels, space, seed)])


def _fit_topics(inputs: Inputs, fit: np.ndarray, held_out: np.ndarray, settings: SearchSettings) -> Arrays:
    topics = features.new_transformer("lda", settings).fit(inputs.counts[fit])
    rows = np.concatenate([fit, held_out])
    shares = np.zeros((len(inputs.coded), settings.topics))
    parts = np.split(rows, range(NOTES_AT_ONCE, len(rows), NOTES_AT_ONCE))
    for part in tqdm(parts, "Finding each note's topics", disable=None, leave=False, delay=10):
        shares[part] = topics.transform(inputs.counts[part])
    return {**features.learned_arrays(topics), "shares": shares}


def _fit_cells(
    inputs: Inputs,
    topic_shares: np.ndarray | None,
    fit: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    counts: Mapping[Cell, int],
    settings: SearchSettings,
    is_final: bool,
) -> Arrays:
    """Learns features and classifiers from the rows `fit`, whose `labels` are the only ones that it sees."""
    names = {block for cell in counts for block in cell.blocks}
    blocks, scores = features.Blocks(names, inputs, fit, settings, topic_shares), {}
    for cell, count in counts.items():
        known, new = (blocks.matrix(cell.blocks, rows) for rows in (fit, held_out))
        space = FAMILIES[cell.model].settings[:count]
        space = tuple(for_all_folds(one, settings.folds) for one in space) if is_final else space
        scores[cell.features] = score_settings(cell.model, known, labels, new, space, settings.seed)
    return scores
