"""Seeded conversations for the tests of cache files. The vocabulary is that of the tiny family models."""

import random

from model.variants import VOCAB

REPLY = 8


def text(seed, count):
    draw = random.Random(seed)
    return [3 + int(draw.random() * 250) for _ in range(count)]


def ask(server, prompt, **options):
    """Gives the log-probability of every token at each step, which differ if any logit does."""
    body = {"prompt": prompt, "n_predict": REPLY, "temperature": 0, "ignore_eos": True, "id_slot": 0}
    return server.call("/completion", body | {"n_probs": VOCAB, "return_tokens": True} | options)


def follow_up(prompt, reply):
    return [*prompt, *reply["tokens"], *text(99, 5)]


def cached(reply):
    return reply["timings"]["cache_n"]


def scores(reply):
    return reply["completion_probabilities"]


def slot(server, action, name=None, number=0, status=200):
    body = b"" if name is None else {"filename": name}
    return server.call(f"/slots/{number}?action={action}", body, status=status)
