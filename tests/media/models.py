"""Tiny models that see or hear, for the tests of the program."""

from model.hearing import listeners
from model.vision import towers

TEMPLATE = "<s>{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>"


def write_seer(folder, name="qwen2vl"):
    return towers.write_tower(folder, towers.TOWERS[name], towers.weights_of(name))


def write_listener(folder, name="qwen2-audio"):
    return towers.write_tower(folder, listeners.LISTENERS[name], listeners.weights_of(name))
