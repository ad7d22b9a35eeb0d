import pytest

from examples.rcnn.data.values import class_name, flag, number
from examples.rcnn.errors import UsageError

SPELLINGS = {
    "12": 12, "12.0": 12, "1e2": 100, "1.2E+1": 12, "+.5": 0.5, "12.": 12, "012": 12, " 7\n": 7, "12,5": 12.5,
    "0,125": 0.125, "1234,567": 1234.567, "1,234.5": 1234.5, "1.234,5": 1234.5, "1 234": 1234, "1\u00a0234,5": 1234.5,
    "1'234": 1234, "1,234,567": 1234567, "\u22123": -3, "\uff11\uff12": 12, "1.234": 1.234,
}  # fmt: skip


def test_every_unambiguous_spelling_of_a_number():
    assert {text: number(text, "x") for text in SPELLINGS} == SPELLINGS


@pytest.mark.parametrize("value", ["1,234", "", "nan", "inf", "1e999", "1_0", "0x10", "1 2", "1,2,3", "5px", True, [1]])
def test_anything_else_is_refused(value):
    with pytest.raises(UsageError, match="^x is"):
        number(value, "x")


def test_flags():
    assert all(flag(value, "x") is True for value in (1, 1.0, True, "1", "1.0", "True", " yes"))
    assert all(flag(value, "x") is False for value in (0, False, None, "", "0", "0.0", "false", "Unspecified"))


def test_names_that_look_alike_are_equal():
    assert class_name(" cafe\u0301\u00a0au\n lait\0") == "café au lait"
    assert class_name(3) == "3"
    assert class_name("a\x1b[2Jb") == r"a\x1b[2Jb"
