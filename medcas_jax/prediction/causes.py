"""The parts of a record that may be the reasons for a forecast, each as a number."""

import dataclasses

import numpy as np
from scipy import sparse

from medcas_jax.codes.descriptions import describe
from medcas_jax.codes.groups import incidence, regroup
from medcas_jax.methods.registry import ReferenceMethod
from medcas_jax.numerics.ragged import ranges
from medcas_jax.prediction import events
from medcas_jax.prediction.notes import NoteWords
from medcas_jax.prediction.typical import typical_inputs
from medcas_jax.records import histories
from medcas_jax.records.schema import Cohort
from medcas_jax.runs.references import reads_record
from medcas_jax.runs.run import Run


class Causes:
    """A cohort's codes, the events, notes' words and other inputs that a run reads, and the earlier stays."""

    def __init__(self, run: Run, cohort: Cohort) -> None:
        self._cohort, self._reads_history = cohort, not isinstance(run.method, ReferenceMethod)
        self._events = (run.vocabulary.events or []) if self._reads_history else []
        self._words = NoteWords(run.vocabulary.notes if reads_record(run.method) else None, cohort)
        self._inputs = typical_inputs(run, cohort)
        self.num_codes = len(cohort.code_names)
        self._first_word = self.num_codes + len(self._events)
        self._first_input = self._first_word + len(self._words.words)
        self.earlier_stays = self._first_input + len(self._inputs)

    def cost(self, rows: np.ndarray) -> np.ndarray:
        """(N,) about how many stays are read to try every cause of each. Every event counts, had or not."""
        firsts = histories.first_records(self._cohort, self._cohort.codes)[1]
        codes = np.append(0, np.cumsum(np.bincount(firsts, minlength=len(self._cohort.stays))))
        lengths = histories.lengths_of(self._cohort, rows)
        counts = codes[rows + 1] - codes[rows + 1 - lengths] + len(self._events) + len(self._inputs) + 1
        return counts * lengths + self._words.cost(rows, lengths)

    def of(self, rows: np.ndarray, only_last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a place in `rows` and a cause in the stays up to it, or where `only_last` in that stay."""
        places, lengths = np.arange(len(rows)), histories.lengths_of(self._cohort, rows)
        tried = np.where(only_last, 1, lengths) * self._reads_history
        stays, owners = ranges(rows + 1 - tried, tried), np.repeat(places, tried)
        codes = self._cohort.codes[stays].tocoo()
        event_stays, event_places, _ = events.recorded(self._cohort, self._events, stays)
        word_owners, word_places = self._words.recorded(rows)
        inputs = np.arange(self._first_input, self.earlier_stays)
        returning = places[(lengths > 1) & self._reads_history]
        pairs = [
            (owners[codes.row], codes.col),
            (owners[event_stays], self.num_codes + event_places),
            (word_owners, self._first_word + word_places),
            (np.repeat(places, len(inputs)), np.tile(inputs, len(rows))),
            (returning, np.full(len(returning), self.earlier_stays)),
        ]
        owners, causes = map(np.concatenate, zip(*pairs, strict=True))
        return incidence(owners, causes, (len(rows), self.earlier_stays + 1)).nonzero()

    def without(self, rows: np.ndarray, causes: np.ndarray) -> tuple[Cohort, np.ndarray]:
        """What `histories.cut` gives, with one cause taken out of each history.

        A code's group goes with it, unless another code of that stay has the group. An input becomes typical.
        """
        lengths = np.where(causes == self.earlier_stays, 1, histories.lengths_of(self._cohort, rows))
        cohort, ends = histories.cut(self._cohort, rows, lengths)
        is_word = (causes >= self._first_word) & (causes < self._first_input)
        cohort = self._words.without(cohort, ends[is_word], causes[is_word] - self._first_word)
        causes, whole = np.repeat(causes, lengths), cohort.codes
        is_kept = whole.indices != np.repeat(causes, np.diff(whole.indptr))
        starts = np.append(0, np.cumsum(is_kept))[whole.indptr]
        matrix = sparse.csr_array((whole.data[is_kept], whole.indices[is_kept], starts), whole.shape)
        which = np.where(causes < self._first_word, causes - self.num_codes, -1).clip(-1)
        cohort = events.without_events(cohort, self._events, which)
        for cause, one in enumerate(self._inputs, self._first_input):
            cohort = one.put(cohort, causes == cause)
        groups = regroup(matrix, cohort.code_groups, len(cohort.group_names))
        return dataclasses.replace(cohort, codes=matrix, groups=groups), ends

    def in_words(self, rows: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """The (N,) causes of the forecasts from `rows`, for a reader. -1 is `None`."""
        words, cohort = np.full(len(causes), None, object), self._cohort
        is_code = (causes >= 0) & (causes < self.num_codes)
        codes, places = np.unique(causes[is_code], return_inverse=True)
        words[is_code] = np.array(describe_codes(cohort, codes), object)[places]
        for cause in np.unique(causes[causes >= self.num_codes]):
            own = rows[causes == cause]
            if cause < self._first_word:
                said = events.event_words(cohort, self._events[cause - self.num_codes], own)
            elif cause < self._first_input:
                said = self._words.in_words(cause - self._first_word, own)
            elif cause < self.earlier_stays:
                said = self._inputs[cause - self._first_input].words(cohort, own)
            else:
                counts = (histories.lengths_of(cohort, own) - 1).tolist()
                said = [f"{count:,} earlier stay{'s' * (count > 1)}" for count in counts]
            words[causes == cause] = said
        return words


def describe_codes(cohort: Cohort, codes: np.ndarray) -> list[str]:
    labels = cohort.group_labels[cohort.code_groups[codes]]
    return list(map(describe, cohort.code_names[codes].tolist(), labels.tolist(), strict=True))
