"""Seeded damage to valid input. `FUZZ_TIMES=100 pytest tests/fuzz` runs a hundred times the rounds."""

import copy
import os
import random

JUNK = [
    None,
    True,
    -1,
    0,
    1.5,
    10**30,
    1e308,
    "",
    " ",
    "\n",
    "\0",
    "{",
    "订",
    "#",
    "*",
    [],
    [[]],
    [None],
    [""],
    {},
]


def chances(rounds):
    for seed in range(rounds * int(os.environ.get("FUZZ_TIMES", "1"))):
        print("seed", seed)
        yield random.Random(seed)


def places_in(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places_in(node[key])


def damaged(value, chance, most, junk=JUNK):
    """A copy in which up to `most` parts are dropped, or replaced by junk or by another part."""
    value = copy.deepcopy(value)
    places = [(node, key, node[key]) for node, key in places_in(value)]
    for node, key, _ in chance.sample(places, chance.randint(1, most)):
        other, other_key, part = chance.choice(places)
        if isinstance(node, dict) and chance.random() < 0.15:
            node.pop(key, None)
        else:
            key = other_key if type(node) is type(other) is dict and chance.random() < 0.2 else key
            node[key] = copy.deepcopy(part if chance.random() < 0.3 else chance.choice(junk))
    return value


def mistyped(text, chance, pieces):
    """With a few stretches replaced by some of `pieces`."""
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 0, 1, 5]) :]
    return text
