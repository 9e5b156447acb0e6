from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fedvis.kernels import characters
from fedvis.kernels.characters import ALPHABET, SYMBOLS
from fedvis.run import Texts

LETTERS = "ab9.-_AéÉрРѠ中😀 "
TEXTS = st.lists(st.text(LETTERS, max_size=22), min_size=1, max_size=30)


def symbol(character):
    return character if character in ALPHABET else "other"


@given(TEXTS, st.lists(st.text("aZ9-", max_size=70), max_size=9), st.sampled_from([1, 6, 33, 253]))
def test_counts_are_by_character_not_by_byte(mixed, plain, width):
    texts = (plain + mixed + plain) * 9
    packed, rows = Texts.of(texts), np.arange(len(texts))
    members = (rows % 3 - 1).astype(np.int16)
    counts = characters.character_counts(packed.data, packed.offsets, rows % 7 != 1, members, 2, width)
    expected = Counter(
        (members[row] % 3, place, SYMBOLS.index(symbol(c)))
        for row in rows[rows % 7 != 1]
        for place, c in enumerate(texts[row][:width])
    )
    assert {tuple(cell): counts[tuple(cell)] for cell in np.argwhere(counts)} == expected


@given(TEXTS, st.integers(0, 4), st.sampled_from(["a", ".", "other"]))
def test_a_symbol_is_found_at_its_position(texts, place, wanted):
    packed = Texts.of(texts)
    found = characters.has_symbol(packed.data, packed.offsets, place, wanted)
    assert found.tolist() == [len(text) > place and symbol(text[place]) == wanted for text in texts]


@given(TEXTS, st.text(LETTERS, min_size=1, max_size=2))
def test_search_ignores_letter_case(texts, needle):
    packed = Texts.of(texts)
    found = characters.contains(packed.data, packed.offsets, needle)
    assert found.tolist() == [needle.lower() in text.lower() for text in texts]


@given(TEXTS, st.sampled_from(["", "a long shared beginning"]))
def test_ranks_follow_pythons_order(texts, prefix):
    texts = [prefix + text for text in texts + texts[:3]]
    packed = Texts.of(texts)
    ranks = characters.alphabetical_ranks(packed.data, packed.offsets)
    assert ranks.tolist() == [sorted(texts).index(text) for text in texts]
