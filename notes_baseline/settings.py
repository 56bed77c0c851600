"""What a notes study can be asked to do. Imports nothing heavy, so that flags can use it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from medcas_jax.errors import UserError

ENCODER = "encoder"
BLOCKS = ("demographics", "tfidf", "lda", ENCODER, "prpa")
COUNTED_BLOCKS = ("tfidf", "lda")
ALL_FEATURES = "demographics+tfidf+lda+prpa"
# The rows of the paper's Table 2.
PAPER_FEATURES = (
    "demographics",
    "tfidf",
    "lda",
    "demographics+tfidf",
    "demographics+lda",
    "demographics+tfidf+lda",
    ALL_FEATURES,
)
# What a hospital knows without reading a note, and so what text has to beat.
WITHOUT_TEXT = "demographics+prpa"
CLASSIFIERS = ("lr", "svm", "xgb", "mlp")
SEQUENCE_MODELS = ("lstm", "han")
# The input of the sequence models: a note's words in order.
WORDS = "words"
SWEEP_TOPICS = (25, 50, 75, 100)
SWEEP_SEEDS = 3
QUICK_REPEATS, PAPER_REPEATS = 10, 100
DRAWS = 10
DEMO_FOLDS = 5
RATING_PORT = 8765


class Cell(NamedTuple):
    """A cell of Table 2: a feature set, such as `demographics+tfidf`, and a model's name."""

    features: str
    model: str

    @property
    def blocks(self) -> list[str]:
        return self.features.split("+")

    @property
    def reads_text(self) -> bool:
        return self.counts_words or not {ENCODER, WORDS}.isdisjoint(self.blocks)

    @property
    def counts_words(self) -> bool:
        return not set(COUNTED_BLOCKS).isdisjoint(self.blocks)


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """Everything that changes a fitted model, given the notes.

    Attributes:
        seed: Decides the split, the folds, the draws and every fit.
        folds: Cross-validation folds within the training patients.
        topics: How many LDA topics.
        min_df: The fewest training notes that a word must be in.
        paper_stop_list: Whether to use scikit-learn's stop list unchanged, as the paper did.
        min_patients: The fewest training patients whose notes a word must be in.
        by_script: Whether notes are split by the rules of their script. Models of format 1 do not.
        text_encoder: The name or folder of the pretrained model behind the block `encoder`.
    """

    seed: int = 0
    folds: int = 10
    topics: int = 75
    min_df: int = 10
    paper_stop_list: bool = False
    min_patients: int = 1
    by_script: bool = True
    text_encoder: str | None = None


def model_names(given: Sequence[str], choices: Sequence[str]) -> list[str]:
    """Spells the names of models in lower case.

    Raises:
        UserError: If there is none, or one is not among the choices.
    """
    names = [name.strip().lower() for name in given]
    if not names or not set(names) <= set(choices):
        raise UserError(f"--models={','.join(names)}: choose from {', '.join(choices)}.")
    return names


def feature_set(name: str) -> str:
    """Spells a feature set in the one standard order.

    Raises:
        UserError: If a part of it is unknown.
    """
    parts = {part.strip().lower() for part in name.replace(" ", "+").split("+") if part}
    if not parts or not parts <= set(BLOCKS):
        raise UserError(f"--features has {name!r}. Join any of {', '.join(BLOCKS)} with '+'.")
    return "+".join(block for block in BLOCKS if block in parts)


def feature_sets(names: Sequence[str], has_encoder: bool) -> list[str]:
    """Spells feature sets. An encoder that none of them names is added: alone, and last to the last of them.

    Raises:
        UserError: If a part is unknown, or is an encoder and there is none.
    """
    sets = [feature_set(name) for name in names]
    is_named = any(ENCODER in name.split("+") for name in sets)
    if is_named and not has_encoder:
        raise UserError(f"--features has {ENCODER}. Name the model with --text_encoder.")
    if is_named or not has_encoder:
        return sets
    return [*sets, ENCODER, *(feature_set(f"{name}+{ENCODER}") for name in sets[-1:])]
