"""The markers that the tests of filling in the middle use."""

GRANITE = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<filename>"]


def ids(client, model, *parts):
    return [token for part in parts for token in client.call("tokenize", model=model, text=part)["tokens"]]
