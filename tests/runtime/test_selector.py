import pytest

from grove.runtime.api import MATCH_ALL, Selector

OBJECTS = {"none": {}, "empty": {"a": ""}, "one": {"a": "1"}, "two": {"a": "2", "b": "3"}}


@pytest.mark.parametrize(
    ("selector", "text", "selected"),
    [
        (MATCH_ALL, "", ["none", "empty", "one", "two"]),
        (Selector({"a": "2"}).equal({"b": "3"}), "a=2,b=3", ["two"]),
        (Selector().not_equal("a", "1"), "a!=1", ["none", "empty", "two"]),
        (Selector().one_of("a", [1, 2]), "a in (1,2)", ["one", "two"]),
        (Selector().exists("a").does_not_exist("b"), "a,!b", ["empty", "one"]),
    ],
)
def test_a_selector_matches_what_its_text_selects(selector, text, selected):
    assert str(selector) == text
    assert [name for name, labels in OBJECTS.items() if selector.matches(labels)] == selected
