"""Real text and its embeddings: the definitions in Princeton University's WordNet 3.0 (Debian's `wordnet-base`)."""

import os
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_EMBEDDING_COUNT = 22_000
WORDNET_DIRECTORY = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))


@cache
def load_definitions():
    """Return about 117,000 distinct definitions, in random order."""
    paths = [WORDNET_DIRECTORY / f"data.{part}" for part in ("noun", "verb", "adj", "adv")]
    lines = [line for path in paths for line in path.read_text("utf-8").splitlines() if " | " in line]
    definitions = sorted({line.partition(" | ")[2].partition('; "')[0].strip() for line in lines})
    return [definitions[index] for index in np.random.default_rng(2027).permutation(len(definitions))]


def load_real_embeddings(count):
    """Return unit float32 vectors in 384-d. The first call downloads the model, and embeds for a few minutes."""
    from platformdirs import user_cache_path

    path = user_cache_path("incluster-benchmarks", ensure_exists=True) / f"wordnet-{MAX_EMBEDDING_COUNT}.npy"
    if not path.exists():
        np.save(path, embed_texts(load_definitions()[:MAX_EMBEDDING_COUNT]))
    return np.load(path)[:count]


def embed_texts(texts):
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    token_ids = [encoding.ids for encoding in map(tokenizer.compile().encode, texts)]
    embeddings = np.empty((len(texts), 384), np.float32)
    for length in set(map(len, token_ids)):
        for indices in batched((i for i, ids in enumerate(token_ids) if len(ids) == length), 64, strict=False):
            ids = np.array([token_ids[index] for index in indices], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            embeddings[list(indices)] = model.run(None, inputs)[0].mean(axis=1)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
