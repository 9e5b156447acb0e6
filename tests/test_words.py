import pytest

from fedvis.words import counted, listed, natural


def test_numbers_in_names_sort_by_value():
    names = ["Round 2", "round 003", "round 10", "round " + "9" * 5000, "site"]
    assert sorted([names[at] for at in (4, 2, 0, 3, 1)], key=natural) == names


def test_a_count_takes_its_noun():
    assert [counted(n, "party", "parties") for n in (1, 1200)] == ["1 party", "1,200 parties"]
    assert counted(0, "epoch") == "0 epochs"


@pytest.mark.parametrize(
    ("items", "text"),
    [
        ([], ""),
        ("aa", "a"),
        ("ab", "a and b"),
        ("abc", "a, b and c"),
        (range(2000), "0, 1, 2 and 1,997 more"),
        (["x" * 200], "x" * 159 + "…"),
    ],
)
def test_a_list_reads_as_a_sentence(items, text):
    assert listed(items, 3) == text
