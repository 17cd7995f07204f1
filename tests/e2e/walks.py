"""Steers a scripted model through a grammar, by lot or towards one token."""

import json

from scripted import SPELLING

CLOSERS = ['"', "]", "}", ",", "@", "<|end|>"]


def ids_of(model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    return tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}


def id_of(ids, piece):
    return ids["".join(map(SPELLING.get, piece.encode()))]


def by_lot(model, favourites, odds=3):
    """Options with which all tokens are about as likely, but those that bring a reply to its end."""
    ids = ids_of(model)
    biases = {str(id_of(ids, piece)): 1e4 * odds for piece in favourites}
    return {"model": model, "temperature": 1e4, "min_p": 0, "top_p": 1, "top_k": 0, "logit_bias": biases}
