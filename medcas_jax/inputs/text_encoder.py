"""A pretrained text encoder, run on this machine from its ONNX export. Nothing else in medcas downloads."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from tqdm import tqdm

from medcas_jax.errors import UserError
from medcas_jax.storage import files

WINDOW_TOKENS = 256  # Sentence encoders learn from no more, and longer windows cost more a token.

_LIBRARIES = ("onnxruntime", "tokenizers", "huggingface_hub")
_TOKENIZER, _CONFIG, _GRAPHS = "tokenizer.json", "config.json", ("onnx/model.onnx", "model.onnx")
_FILES = [_TOKENIZER, _CONFIG, *_GRAPHS, *(f"{graph}_data" for graph in _GRAPHS)]
_EXAMPLE = "Xenova/all-MiniLM-L6-v2"


class EncoderRecord(TypedDict):
    """What a saved model keeps of its encoder: a hub's name and commit, or a folder; and a digest."""

    name: str
    revision: str | None
    digest: str


@dataclasses.dataclass(frozen=True, eq=False)
class TextEncoder:
    """An open encoder.

    Attributes:
        record: Which one it is.
        tokenizer: From text to tokens.
        session: From tokens to a vector for each.
        window_tokens: How many tokens it reads at once.
    """

    record: EncoderRecord
    tokenizer: Any
    session: Any
    window_tokens: int
    _vectors: dict[bytes, np.ndarray] = dataclasses.field(default_factory=dict)

    def embed(self, texts: Iterable[str | None]) -> np.ndarray:
        """Notes by dimensions, each of length 1, or 0 for no note. A text is read only once a process."""
        rows = []
        for text in tqdm(texts, "Encoding notes", unit=" notes", disable=None, leave=False, delay=2):
            text = "" if pd.isna(text) else str(text)
            key = hashlib.blake2b(text.encode(), digest_size=16).digest()
            if key not in self._vectors:
                self._vectors[key] = self._embed(text)
            rows.append(self._vectors[key])
        return np.array(rows, np.float32).reshape(len(rows), self.width)

    @functools.cached_property
    def width(self) -> int:
        _, width = self._states(self._tokens("note", framed=True)).shape
        return width

    def _embed(self, text: str) -> np.ndarray:
        """The mean over all of a note's tokens, read in equal windows. No window is padded or shared."""
        tokens, (opening, closing) = self._tokens(text), self._frame
        if not tokens:
            return np.zeros(self.width, np.float32)
        count = -(-len(tokens) // (self.window_tokens - len(opening) - len(closing)))
        windows = np.array_split(tokens, count)
        total = sum(self._states([*opening, *window, *closing]).sum(axis=0) for window in windows)
        return total / np.linalg.norm(total)

    @functools.cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The tokens that open and close a window, such as `[CLS]` and `[SEP]`."""
        bare, framed = self._tokens("note"), self._tokens("note", framed=True)
        start = framed.index(bare[0])
        return framed[:start], framed[start + len(bare) :]

    def _tokens(self, text: str, framed: bool = False) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=framed, padding=None, truncation=None).ids

    def _states(self, tokens: list[int]) -> np.ndarray:
        ids = np.array([tokens], np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        given = {one.name: known[one.name] for one in self.session.get_inputs()}
        return self.session.run(None, given)[0][0].astype(np.float32)


def open_encoder(name: str | Path | None, saved: EncoderRecord | None = None) -> TextEncoder:
    """Opens a folder, or a model of the Hugging Face Hub.

    Args:
        name: What the user named. Only that is ever downloaded, and only if it is not cached.
        saved: The encoder that a model learned with. With no `name`, it is looked for where it was.

    Raises:
        UserError: If it cannot be had or run, or is not the saved one.
    """
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise UserError("A text encoder needs its libraries: pip install 'medcas[text]'.")
    # Both libraries report on their use unless they are told otherwise before they are imported.
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    wanted = str(name or (saved and saved["name"]))
    if (folder := Path(wanted).expanduser()).is_dir():
        wanted, revision = _without_home(folder := folder.resolve()), None
    else:
        revision = saved["revision"] if saved and wanted == saved["name"] else None
        folder = _snapshot(wanted, revision, may_download=bool(name))
        revision = folder.name
    paths = [folder / one for one in _FILES if (folder / one).is_file()]
    encoder = _load(wanted, revision, folder, tuple((path, path.stat().st_mtime_ns) for path in paths))
    if saved and encoder.record["digest"] != saved["digest"]:
        raise UserError(
            f"The model learned with the text encoder {saved['name']}, and {wanted} now has other files. "
            "Give that encoder as --text_encoder, or train again."
        )
    return encoder


def saved_encoder(saved: EncoderRecord | None, name: str | Path | None) -> TextEncoder | None:
    """As `open_encoder`, for a saved model that may have learned without one."""
    if name and not saved:
        raise UserError("The model learned without a text encoder. Drop --text_encoder.")
    return open_encoder(name, saved) if saved else None


def _without_home(folder: Path) -> str:
    """Saved models are shared, and a home folder has its owner's name."""
    return str("~" / folder.relative_to(Path.home()) if folder.is_relative_to(Path.home()) else folder)


def _snapshot(name: str, revision: str | None, may_download: bool) -> Path:
    from huggingface_hub import snapshot_download

    fetch = functools.partial(snapshot_download, name, revision=revision, allow_patterns=_FILES)
    with contextlib.suppress(OSError, ValueError):
        if _graph(
            folder := Path(fetch(local_files_only=True))
        ):  # Another program may have cached other files.
            return folder
    if not may_download:
        raise UserError(
            f"The model needs the text encoder {name}, which is not on this machine. Give --text_encoder its "
            "folder, or its name to download it."
        )
    try:
        return Path(fetch(local_files_only=False))
    except (OSError, ValueError) as error:
        raise UserError(
            f"--text_encoder={name} is no folder, and no model that could be fetched from the Hugging Face "
            "Hub. Check the name and the network, or give a folder."
        ) from error


def _graph(folder: Path) -> Path | None:
    """The ONNX file of a folder that has all that is needed."""
    graphs = [folder / graph for graph in _GRAPHS if (folder / graph).is_file()]
    return graphs[0] if graphs and (folder / _TOKENIZER).is_file() else None


@functools.lru_cache(maxsize=2)
def _load(
    name: str, revision: str | None, folder: Path, changed: tuple[tuple[Path, int], ...]
) -> TextEncoder:
    """`changed` has each file and when it was written, so that a new export is opened anew."""
    import onnxruntime
    import tokenizers

    if not (graph := _graph(folder)):
        raise UserError(
            f"The text encoder {name} needs {_TOKENIZER}, and {' or '.join(_GRAPHS)}. Export it to ONNX, or "
            f"name one that has them, such as {_EXAMPLE}."
        )
    digest = hashlib.sha256()
    for path, _ in changed:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    config = files.read_json(folder / _CONFIG) if (folder / _CONFIG).is_file() else {}
    onnxruntime.disable_telemetry_events()  # In case the user's own code had imported it.
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors are raised as well.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        encoder = TextEncoder(
            EncoderRecord(name=name, revision=revision, digest=digest.hexdigest()),
            tokenizers.Tokenizer.from_file(folder / _TOKENIZER).compile(),
            onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]),
            # RoBERTa keeps two of its positions for padding.
            min(WINDOW_TOKENS, config.get("max_position_embeddings", WINDOW_TOKENS + 2) - 2),
        )
        encoder.embed(["note " * WINDOW_TOKENS])
    except Exception as error:  # ONNX Runtime's errors have no other base.
        raise UserError(
            f"The text encoder {name} is damaged, or does not turn input_ids into a vector for each token. "
            f"Export it for feature extraction, or name another, such as {_EXAMPLE}."
        ) from error
    return encoder
