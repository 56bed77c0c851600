"""Measures the notes study, each time as a whole command.

python -m benchmarks.notes quick                   eval_notes with no flags
python -m benchmarks.notes full                    Table 2 and the topic sweep at the paper's size
python -m benchmarks.notes peer                    one repeat of LR on TF-IDF, against plain scikit-learn
python -m benchmarks.notes abstracts --data=FILE   the same on medical_tc_test.csv.gz, class by class
python -m benchmarks.notes encoder --data=FILE     a pretrained encoder against TF-IDF on those abstracts
python -m benchmarks.notes large --notes=330000    train_notes on that many notes of 1,500 words

`full` works in --folder, and resumes there if it was stopped.
"""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import ROOT, run_python

EVAL_NOTES, TRAIN_NOTES = ROOT / "bin" / "eval_notes", ROOT / "bin" / "train_notes"
ONE_CELL = ["--models=lr", "--features=tfidf", "--repeats=1"]
PAPER_NOTES, PAPER_WORDS = 5076, 1000
FEW_LABELS = (100, 400)
LARGE_WORDS, LARGE_VOCABULARY = 1500, 200_000


def paper_sized_notes(folder: Path) -> Path:
    """Writes 5,076 simulated, labelled notes of 1,000 words on average."""
    from medcas_jax.simulation.psychiatric import simulate_psychiatric_unit
    from notes_baseline.loading import load_notes

    path = folder / "notes.csv"
    if not path.exists():
        simulate_psychiatric_unit(3900, words_per_note=PAPER_WORDS).to_parquet(folder / "unit.parquet")
        notes = load_notes(data=str(folder / "unit.parquet")).notes.head(PAPER_NOTES)
        assert len(notes) == PAPER_NOTES
        notes.drop(columns="diagnosis").astype({"readmitted": int}).to_csv(path, index=False)
    return path


def large_notes(folder: Path, count: int) -> Path:
    """Writes labelled notes of 1,500 invented words, about as long and as varied as MIMIC-IV-Note's.

    Words follow Zipf's law. A third of a note's are from two of 50 themes, which decide its risk.
    """
    path, rng = folder / f"notes-{count}.csv", np.random.default_rng(0)
    if path.exists():
        return path
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (LARGE_VOCABULARY, 8))
    words = np.array(["".join(row[: 4 + number % 5]) for number, row in enumerate(letters)], object)
    words[::25] = [f"{number / 10}" for number in range(len(words[::25]))]
    shares = np.cumsum(np.arange(1, len(words) + 1) ** -1.2)
    themes, effects = rng.integers(0, len(words) // 5, (50, len(words))), rng.normal(0, 0.6, 50)
    for start in range(0, count, 2000):
        rows = np.arange(start, min(start + 2000, count))
        ranks = np.searchsorted(shares, shares[-1] * rng.random((len(rows), LARGE_WORDS)))
        own, third = rng.integers(0, 50, (len(rows), 2)), LARGE_WORDS // 3
        ranks[:, :third] = themes[own[:, np.arange(third) % 2], ranks[:, :third]]
        table = pd.DataFrame(
            {"patient_id": rows // 2, "visit_id": rows, "age": rng.integers(18, 90, len(rows))}
        )
        table["readmitted"] = (rng.logistic(size=len(rows)) < effects[own].sum(axis=1) - 1).astype(int)
        table["text"] = [" ".join(note) for note in words[ranks]]
        table.to_csv(path, mode="a", header=not start, index=False)
    return path


def plain_search(data: Path, split: Path) -> float:
    """What a user would write, on every core, with our split and search space. Returns the test AUC."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold, RandomizedSearchCV
    from sklearn.pipeline import make_pipeline

    notes = pd.read_csv(data).merge(pd.read_csv(split))
    train, test = (notes[notes["split"] == name] for name in ("train", "test"))
    words = TfidfVectorizer(min_df=10, max_df=0.9, stop_words="english")
    search = RandomizedSearchCV(
        make_pipeline(words, LogisticRegression(max_iter=2000)),
        {"logisticregression__alpha": 1 / np.geomspace(0.01, 100, 30)},
        n_iter=10,
        scoring="roc_auc",
        cv=GroupKFold(10),
        n_jobs=-1,
        random_state=0,
    )
    search.fit(train["text"], train["readmitted"], groups=train["patient_id"])
    return search.score(test["text"], test["readmitted"])


def against_plain(name: str, data: Path, out: Path) -> None:
    ours = run_python(out.parent, EVAL_NOTES, f"--data={data}", f"--out={out}", "--overwrite", *ONE_CELL)
    plain = run_python(out.parent, "-m", "benchmarks.notes", "plain", f"--data={data}", f"--folder={out}")
    print(f"{name}: {plain.seconds / ours.seconds:.1f} times as fast")
    print(f"  eval_notes    AUC {pd.read_csv(out / 'results.csv')['auc'].item():.4f}, {ours}")
    print(f"  scikit-learn  AUC {float(plain.last_line):.4f}, {plain}", flush=True)


def read_abstracts(data: Path) -> tuple[pd.DataFrame, pd.Series]:
    """The abstracts as labelled notes without their labels, and the class of each."""
    table = pd.read_csv(data).rename(columns={"medical_abstract": "text"})
    # A text that occurs twice is one "patient", so that it cannot be on both sides of the split.
    table = table.assign(patient_id=pd.factorize(table["text"])[0], visit_id=table.index)
    return table, table.pop("condition_label")


def abstracts(data: Path, folder: Path) -> None:
    table, classes = read_abstracts(data)
    for label in sorted(classes.unique()):
        table.assign(readmitted=(classes == label).astype(int)).to_csv(folder / "abstracts.csv", index=False)
        against_plain(f"Class {label}", folder / "abstracts.csv", folder / "abstracts")


def against_tfidf(data: Path, name: str) -> None:
    """Mean test AUC over the classes, each against the rest, with few labelled abstracts and with all."""
    from medcas_jax.inputs.text_encoder import open_encoder
    from notes_baseline.data.dataset import NotesDataset, standard_notes
    from notes_baseline.models.search import Search, auc
    from notes_baseline.settings import Cell, SearchSettings
    from notes_baseline.splits import split_notes
    from notes_baseline.study.workers import Workers

    (table, classes), encoder, start = read_abstracts(data), open_encoder(name), time.process_time()
    encoder.embed(table["text"])  # It keeps the vectors, so no study below encodes again.
    seconds, words = time.process_time() - start, table["text"].drop_duplicates().str.split().str.len().sum()
    print(f"Encoded {words:,} words in {seconds:.0f} s of CPU: {words / seconds:,.0f} a second", flush=True)
    cells, rows = [Cell(features, "lr") for features in ("tfidf", "encoder", "tfidf+encoder")], []
    # The default of 10 would leave TF-IDF hardly a word of so few abstracts.
    settings = SearchSettings(folds=3, min_df=2, text_encoder=name)
    for label in sorted(classes.unique()):
        dataset = NotesDataset(standard_notes(table.assign(readmitted=classes == label)))
        split = split_notes(dataset)
        for size, seed in [*itertools.product(FEW_LABELS, range(3)), (len(split.train), 0)]:
            train = np.sort(np.random.default_rng(seed).permutation(split.train)[:size])
            search = Search(dataset, split._replace(train=train), settings, Workers(jobs=1))
            for cell, scores in search.tuned_scores(cells).items():
                score = auc(scores, dataset.labels[split.test])
                rows.append(
                    {"labels": size if size in FEW_LABELS else "all", "features": cell.features, "auc": score}
                )
    print(pd.DataFrame(rows).pivot_table("auc", "features", "labels", sort=False).round(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["quick", "full", "peer", "abstracts", "encoder", "large", "plain"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--folder", type=Path, default=Path("runs/benchmark-notes"))
    parser.add_argument("--text_encoder", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--notes", type=int, default=330_000)
    arguments = parser.parse_args()
    job, data, folder = arguments.job, arguments.data, arguments.folder.resolve()
    if job in ("abstracts", "encoder", "plain") and data is None:
        parser.error(f"{job} needs --data")
    folder.mkdir(parents=True, exist_ok=True)
    if job == "plain":
        print(plain_search(data, folder / "split.csv"))
    elif job == "abstracts":
        abstracts(data, folder)
    elif job == "encoder":
        against_tfidf(data, arguments.text_encoder)
    elif job == "large":
        data = large_notes(folder, arguments.notes)
        cost = run_python(folder, TRAIN_NOTES, f"--data={data}", f"--out={folder / job}", "--overwrite")
        print(
            f"{cost.output}\n{arguments.notes:,} invented notes, {data.stat().st_size / 1e9:.2f} GB: {cost}"
        )
    elif job == "peer":
        against_plain("LR on TF-IDF", paper_sized_notes(folder), folder / "peer")
    else:
        size = [f"--data={paper_sized_notes(folder)}", "--preset=paper"] if job == "full" else []
        cost = run_python(folder, EVAL_NOTES, *size, f"--out={folder / job}", "--overwrite")
        print(f"{cost.output}\nSimulated notes: {cost}")


if __name__ == "__main__":
    main()
