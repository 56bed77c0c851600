"""Plain names for the models and what they read, and what each means."""

from collections.abc import Iterable

from medcas_jax.report.page import Bullets, Section
from notes_baseline.data.dataset import NoteRules
from notes_baseline.settings import ENCODER, WORDS, Cell

AUC = (
    "AUC is the chance that a note followed by a readmission gets a higher risk than one that was not: "
    "0.5 is guessing, and 1 is perfect. Ranges in brackets are 95% intervals."
)
# Each one's name, and its meaning with the paper's abbreviation.
_BLOCKS = {
    "demographics": (
        "demographics",
        "age, sex, race, insurance and the Charlson index of other illnesses, as far as the data has them",
    ),
    "tfidf": ("words", "how often each word is in the note, with rarer words weighted up (TF-IDF)"),
    "lda": ("topics", "the note's mix of themes, which are sets of words that tend to go together (LDA)"),
    ENCODER: ("a text encoder", "a pretrained model's summary of the whole note, as a list of numbers"),
    "prpa": ("prior admissions", "the patient's stays in the 12 months before this one (PrPA)"),
    WORDS: ("words in order", "the note read from start to end, and not only counted"),
}
_MODELS = {
    "lr": ("logistic regression", "adds up a weight for each input (LR)"),
    "svm": ("support vector machine", "also adds up weights, chosen to keep the two outcomes apart (SVM)"),
    "xgb": ("boosted trees", "many small decision trees, each correcting those before it (XGB)"),
    "mlp": ("neural network", "a small network, which can combine its inputs (MLP)"),
    "lstm": ("recurrent network", "reads a note one word at a time (LSTM)"),
    "han": ("attention network", "weighs the words of each sentence, and then the sentences (HAN)"),
}


def outcome(rules: NoteRules) -> str:
    """Says what is forecast. Only notes that bring their own labels have no rule for prior admissions."""
    if rules.prior is None:
        return "The outcome is readmission, as the data's own labels have it."
    return f"The outcome is readmission, to any service, within {rules.horizon_days:g} days of discharge."


def describe(cell: Cell) -> str:
    """Returns words like `logistic regression on demographics and topics`."""
    *others, last = (_BLOCKS[block][0] for block in cell.blocks)
    return f"{_MODELS[cell.model][0]} on {', '.join(others)}{' and ' * bool(others)}{last}"


def cell_label(cell: Cell) -> str:
    return describe(cell).capitalize()


def feature_label(features: str) -> str:
    return " + ".join(_BLOCKS[block][0] for block in features.split("+")).capitalize()


def model_label(model: str) -> str:
    return _MODELS[model][0].capitalize()


def terms_section(cells: Iterable[Cell]) -> Section:
    """Explains the inputs and the models of these cells, and no others."""
    used = {key for cell in cells for key in (*cell.blocks, cell.model)}
    meanings = [entry for key, entry in (_BLOCKS | _MODELS).items() if key in used]
    return Section(
        "The inputs and the models",
        [Bullets([f"{name.capitalize()}: {meaning}." for name, meaning in meanings])],
    )
