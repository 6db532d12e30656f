"""Embeds texts in the space of SigLIP 2's image features."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import safetensors
import tokenizers

from kerasda.backbones import pretrained, siglip
from kerasda.backbones.presets import PRESETS

BACKBONE = "siglip2_base"
TOKENIZER_FILE = "tokenizer.json"


def embed_texts(texts: Sequence[str], weights: str | Path | None = None) -> np.ndarray:
    """Returns a vector for each text, to be compared by cosine with `siglip2_base`'s features.

    Args:
        texts: Descriptions of images. Only the first 64 tokens of each are read.
        weights: A folder to use in place of the hub, as in `kerasda.backbones.create`.
    """
    published = PRESETS[BACKBONE].published
    assert published is not None
    path = published.locate(weights)
    tokenizer = tokenizers.Tokenizer.from_file(str(published.locate(weights, TOKENIZER_FILE)))
    tokenizer.truncation = tokenizers.Truncation(max_length=siglip.TEXT_LENGTH)
    encoded = map(tokenizer.compile().encode, map(str.lower, texts))
    tokens, places = np.unique([each.ids for each in encoded], return_inverse=True)
    with safetensors.safe_open(path, "numpy") as file:
        # The vocabulary is half of the file, so only the rows in use are read.
        vocabulary = file.get_slice("text_model.embeddings.token_embedding.weight")
        rows = np.concatenate([vocabulary[token : token + 1] for token in tokens.tolist()])
        positions = file.get_tensor("text_model.embeddings.position_embedding.weight")
    inputs = keras.Input(positions.shape)
    tower = keras.Model(inputs, siglip.text_tower(inputs))
    pretrained.load(tower, path)
    batches = np.array_split(places, -(-len(places) // 16))
    return np.concatenate([tower(rows[batch] + positions) for batch in batches], dtype=np.float32)
