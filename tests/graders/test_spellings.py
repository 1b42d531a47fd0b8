"""Decimal commas, fractions in words, and answers that come before their working: `number` and `math` agree."""

import pytest

from tests.graders.support import grade, grader

GRADERS = {name: grader(name) for name in ("number", "math")}
PROMPT = "Ann has 6 boxes of 7 eggs, and 50 cups."
each_grader = pytest.mark.parametrize("name", GRADERS)

RIGHT = [
    ("3.5", "The answer is 3,5"),
    ("3.5", "Die Antwort ist 3,5."),
    ("3.5", "Es kostet 3,50 €."),
    ("3.5", "The answer is €3,50."),
    ("3.5", "The rope is 3,5 m long."),
    ("3.5", r"\boxed{3{,}5}"),
    ("0.75", r"\boxed{0,75}"),
    ("0.125", "The answer is 0,125."),
    ("-0.5", "Answer: -0,5"),
    ("1234.56", "1.234,56"),
    ("1234.56", "Il paie 1 234,56 €."),
    ("1234567", "The answer is 1.234.567."),
    ("2500000", "The answer is 2,5 million."),
    ("1234", "1,234"),
    ("1.234", "1.234"),
    # Fractions in words.
    ("0.5", "one half"),
    ("0.5", "Half."),
    ("0.5", "The answer is a half."),
    ("0.5", r"\boxed{\text{one half}}"),
    ("0.5", "There are 8 slices and 4 are eaten. The answer is one-half."),
    ("-0.5", "The answer is negative one half."),
    ("0.75", "Three-fourths of the pizza is left."),
    ("0.75", "The answer is three quarters, since 6 of 8 are left."),
    ("5/12", "The answer is five twelfths."),
    ("3/25", "three twenty-fifths"),
    ("2.5", "two and a half"),
    ("2.5", "The answer is two point five."),
    ("3.14", "three point one four"),
    ("1.25", "It weighs one point twenty-five kilos."),
    ("-0.05", "The answer is minus zero point oh five."),
    ("1200000", "The answer is one point two million."),
    ("2.5", "It takes 2 and a half hours."),
    ("2.5", "It takes two hours and a half."),
    ("2.75", "The answer is two and three quarters."),
    ("105.5", "one hundred and five and a half"),
    ("500000", "The answer is half a million."),
    ("750000", "The answer is three quarters of a million."),
    ("6", "So six are left, one third of the box."),
    ("12", "The answer is 12 and a third of them are red."),
    ("3", "three seventh graders"),
    # An answer, then its working.
    ("18", "The answer is 18. 16 - 3 - 4 = 9, and 9 * 2 = 18, so she sells 9 eggs."),
    ("18", "The answer is 18: 16 - 3 - 4 = 9, and 9 * 2 = 18."),
    ("18", "It's 18. She sells 9 eggs at $2."),
    ("42", "**42**\n\nFirst, 6 boxes hold 7 each."),
    ("42", "42\nFirst, 6 boxes hold 7 each."),
    ("42", "**42.** First, 6 boxes hold 7 each."),
    ("42", "# 42\n\nFirst, 6 boxes hold 7 each."),
    ("42", "\\(42\\)\n\nFirst, 6 boxes hold 7 each."),
    ("42", "**42 square feet**\n\nThe sides are 6 and 7."),
    ("42", "**42**\n\nSo 6 * 7 = 42\n42 / 6 = 7"),
    ("42", "42. 6 * 7 = 42, and 42 / 7 = 6."),
    ("42", "She has **42** eggs.\n\n6 * 7 = 42, and 42 / 7 = 6."),
]

NOT_RIGHT = [
    ("3.5", "3,5"),
    ("3.5", r"\boxed{3,5}"),
    ("3.5", "The answer is (3,5)."),
    ("3.5", r"The answer is \{3,5\}."),
    ("3.5", "The answer is 3,5,7."),
    ("3.5", "The answer is 3, 5."),
    ("3.5", "The answer is 3,5 or 4,5."),
    ("3.5", "The roots are 3,5."),
    ("3.5", "So x = 3,5."),
    ("3.5", r"The answer is 3,5\sqrt{2}."),
    ("-1", "The answer is -1,0."),
    ("5", "The answer is two point five."),
    ("5", "The rope is 3,5 m long."),
    ("125", "The answer is 0,125."),
    ("2", "It takes 2 and a half hours."),
    ("3", "The answer is three sevenths."),
    ("0.5", "The answer is half of 36."),
    ("0.5", "The answer is one half pi."),
    ("0.5", "The answer is one half or one third."),
    ("0.5", "The answer is not one half."),
    ("0.5", "The answer is more than one half."),
    ("1/3", "He buys a third box."),
    ("1", "The answer is four quarters."),
    ("0.75", "The answer is three quarters of a million."),
    ("1", "1. 3 - 2 = 1 egg is left.\n2. She has 6 boxes."),
    ("42", "**42**\nOn reflection it is 48."),
    ("42", "**42**\nFirst, 6 boxes hold 8 each. 6 * 8 = 48."),
    ("42", "**42**\n6 * 7 = 42. 42 + 6 = 48."),
    ("42", "**42**\n6 * 7 = 42. So it is 48, not 42."),
    ("42", "**42**\n6 * 7 = 42. 42 / 7 = 6. So she needs 6 boxes."),
    ("42", "She has **42** eggs. 6 * 7 = 42. She sells them for 84."),
    ("42", "42\n+ 6\n----\n48"),
    ("42", "42\n6 * 7 = 42. The area is $42\\pi$."),
]


@each_grader
@pytest.mark.parametrize(("target", "reply"), RIGHT)
def test_right(name, target, reply):
    result = grade(GRADERS[name], target, reply, prompt=PROMPT)
    assert result.score == 1, result


@each_grader
@pytest.mark.parametrize(("target", "reply"), NOT_RIGHT)
def test_not_right(name, target, reply):
    result = grade(GRADERS[name], target, reply, prompt=PROMPT)
    assert result.score == 0, result


@pytest.mark.parametrize(("target", "reply"), [("5,3", "The answer is 3,5"), ("half", "The answer is half.")])
def test_a_math_target_may_be_a_list_or_a_word(target, reply):
    assert grade(GRADERS["math"], target, reply).score == 1


@pytest.mark.parametrize("target", ["3,5", "0,1", "0,125", "2500,7500", r"64,\frac{1}{4}"])
def test_a_target_that_may_be_a_list_is_refused(target):
    assert "not one number" in GRADERS["number"].check_target(target)
