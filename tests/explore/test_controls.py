"""Every entry of a menu and both ends of a slider give finite numbers, and a bad text gives a message."""

import re

import numpy as np
import pytest

import flowlab as fl
from flowlab.explore.controls import Menu, Slider, read_number, read_teacher
from flowlab.explore.pages import PAGES

# Short plain runs, since each entry is a new model.
QUICK = {"flows": {"flow": "plain", "t_end": "0.01"}}


def extremes():
    """Each entry of a menu, and a page's sliders at alternate ends and then at the others."""
    for name, page in PAGES.items():
        sliders = {key: (x.least, x.most) for key, x in page.controls.items() if isinstance(x, Slider)}
        for side in (0, 1) if sliders else ():
            yield name, {key: str(ends[(k + side) % 2]) for k, (key, ends) in enumerate(sliders.items())}
        for key, menu in page.controls.items():
            # The tests of the time of escape take each model.
            if isinstance(menu, Menu) and key != "model":
                yield from ((name, {key: entry}) for entry in menu.entries if entry != menu.default)


@pytest.mark.filterwarnings("ignore:.*learners diverged")
@pytest.mark.parametrize(("name", "texts"), list(extremes()), ids=str)
def test_each_entry_and_end_gives_finite_numbers(name, texts):
    view = PAGES[name].view(**PAGES[name].arguments(QUICK.get(name, {}) | texts))
    assert not re.search(r"\b(nan|inf|None)\b|[a-z]_[a-z]", " ".join(view.paragraphs))
    for plot in view.figures:
        heights = [marks.data_source.data.get("y", []) for marks in plot.renderers]
        assert np.isfinite(np.concatenate(heights)).any(), plot.title.text


@pytest.mark.parametrize(
    ("text", "number"), [("1/100", 0.01), ("−0.01", -0.01), (" 3E-1 ", 0.3), ("-1 / 4", -0.25), ("0", 0)]
)
def test_numbers_are_read_as_people_write_them(text, number):
    assert read_number(text, "u") == number


@pytest.mark.parametrize(
    "text", ["", "tiny", "1/0", "0/0", "nan", "inf", "1e999999999", "1e-400", "1/2/3", "0,1"]
)
def test_other_texts_are_no_numbers(text):
    with pytest.raises(fl.InputError, match=re.escape(f"u is {text!r}; expected a number")):
        read_number(text, "u")


@pytest.mark.parametrize(
    ("text", "teacher"),
    [
        (" Neg", "neg"),
        ("(1, 2)", [(1, 2)]),
        ("1, 2", [(1, 2)]),
        ("(1/2, 0.3), (−8, 3)", [(0.5, 0.3), (-8, 3)]),
        ("[[1, 2], [3, 4]]", [(1, 2), (3, 4)]),
    ],
)
def test_teachers_are_read_as_people_write_them(text, teacher):
    assert read_teacher(text, "Teacher") == teacher


@pytest.mark.parametrize(
    ("name", "texts", "message"),
    [
        ("flows", {"teacher": "(1, 2, 3)"}, "expected in, pos, neg, or pairs"),
        ("flows", {"teacher": "(1, [2, 3])"}, "expected in, pos, neg, or pairs"),
        ("flows", {"teacher": "(0, 0)"}, "no plateau"),
        ("flows", {"u": "1e300"}, "off the axes"),
        ("flows", {"u": "1e6"}, "off the axes"),
        ("flows", {"z": "-1e6"}, "off the axes"),
        ("flows", {"u": "0"}, "set Damping"),
        ("flows", {"z": "-1"}, "set Damping"),
        ("flows", {"activation": "relu"}, "set Damping"),
        ("flows", {"activation": "relu", "flow": "pinv"}, "Choose the plain flow"),
        ("flows", {"t_end": "-1"}, "expected a positive time"),
        ("flows", {"model": "mixture", "z": "1.5"}, "positive shares"),
        ("flows", {"model": "mixture", "teacher": "pos"}, "expects pairs"),
        ("flows", {"flow": "adam"}, "expected one of plain"),
        ("spectrum", {"z": "1"}, "singular at every u"),
        ("gain", {"alpha": "8", "noise": "0.3"}, "of 40 learners diverged"),
        ("gain", {"alpha": "9"}, "from 0.5 to 8"),
        ("gain", {"alpha": "4.1"}, "in steps of 0.5"),
    ],
)
def test_a_value_that_cannot_be_used_gets_advice_that_the_page_can_follow(name, texts, message):
    with pytest.raises(fl.InputError, match=message) as raised:
        PAGES[name].view(**PAGES[name].arguments(texts))
    assert not re.search(r"fl\.|\.run|floor|\w=", str(raised.value))


@pytest.mark.parametrize(
    ("name", "key", "text", "held", "is_refused"),
    [
        ("covariance", "c", "1/2", "0.5", False),
        ("covariance", "ratio", "1e1", "10", False),
        ("spectrum", "z", "−0.5", "-0.5", False),
        ("spectrum", "z", "0", "0", False),
        ("covariance", "c", "9", "3", True),
        ("covariance", "c", "1.04", "1.05", True),
        ("covariance", "c", "big", "1", True),
        ("flows", "flow", "adam", "natural", True),
        ("flows", "u", "tiny", "tiny", False),
    ],
)
def test_a_control_gets_a_text_that_it_can_hold(name, key, text, held, is_refused):
    texts, refused = PAGES[name].held({key: text})
    assert texts[key] == held and refused == ({key: text} if is_refused else {})


@pytest.mark.parametrize("name", PAGES)
def test_the_defaults_are_held_as_they_are(name):
    assert PAGES[name].held({}) == (PAGES[name].texts({}), {})
