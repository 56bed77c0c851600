"""A text encoder small enough to work out by hand: a token's vector is a row of a table."""

import importlib.util
import json

import numpy as np
import pytest

WORDS = ["[UNK]", "[CLS]", "[SEP]", "relapse", "stable", "drinking", "smoking"]
POSITIONS = 12

needs_libraries = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["onnx", "onnxruntime", "tokenizers", "huggingface_hub"])),
    reason="the extras text and dev are not installed",
)


def table(seed=0):
    return np.random.default_rng(seed).normal(size=(len(WORDS), 4)).astype(np.float32)


def write_encoder(folder, seed=0, vectors=None):
    """Like a real one, it fails on more tokens than it has positions, and its tokenizer would cut a note."""
    import onnx
    from onnx import helper, numpy_helper

    vectors = table(seed) if vectors is None else vectors
    constants = {"table": vectors, "positions": np.zeros(POSITIONS, np.int64), "axis": np.array(1)}
    nodes = [
        helper.make_node("CumSum", ["attention_mask", "axis"], ["places"]),
        helper.make_node("Gather", ["positions", "places"], ["zeros"]),
        helper.make_node("Add", ["input_ids", "zeros"], ["ids"]),
        helper.make_node("Gather", ["table", "ids"], ["last_hidden_state"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [
            helper.make_tensor_value_info(name, onnx.TensorProto.INT64, None)
            for name in ("input_ids", "attention_mask")
        ],
        [helper.make_tensor_value_info("last_hidden_state", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    tokenizer = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 5, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordLevel",
            "unk_token": "[UNK]",
            "vocab": {word: n for n, word in enumerate(WORDS)},
        },
    }
    folder.mkdir(exist_ok=True, parents=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)]),
        folder / "model.onnx",
    )
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": POSITIONS}))
    return folder
