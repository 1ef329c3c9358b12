import re
from dataclasses import replace
from pathlib import Path

import pytest

from studies import _kit as kit
from studies._kit import wording
from studies._kit.formulas import plain, typeset, typeset_numbers
from studies._kit.report import write_report
from studies._kit.runner import Result, SavedFigure
from studies._kit.study import Study


def result(name, equations):
    wrong, right = kit.equal("as printed", 3, 2, expected=False), kit.equal("a < b", 2, 2)
    return Result(
        Study(Path(f"{name}.py"), name, "Why?", ()),
        "",
        [wrong, right],
        misprints=[kit.Misprint(equation, "1 + 2", "1 + 1", wrong, right) for equation in equations],
        open_questions=[kit.OpenQuestion(f"Is {name} open?", "No.")],
    )


def page_of(results, folder):
    return write_report(results, folder).read_text(encoding="utf-8")


def saved(plate, folder, labels=()):
    (folder / "figure.png").touch()
    return SavedFigure(folder / "figure.png", folder / "figure.pdf", plate.caption, 4, labels, plate.groups)


def assert_in_order(page, *texts):
    assert re.findall("|".join(map(re.escape, texts)), page) == list(texts)


def test_the_last_sections_gather_the_misprints_in_the_books_order_and_the_questions(tmp_path):
    results = [result("first", ["Theorem 1", "(12.139)"]), result("second", ["(12.55)–(12.56)"])]
    misprints, questions = page_of(results, tmp_path).split('id="misprints"')[1].split('id="open-questions"')
    assert re.findall(r"<td>(.*)", misprints) == ["(12.55)–(12.56)", "(12.139)", "Theorem 1"]
    assert re.findall(r"Is (\w+) open", questions) == ["first", "second"]


def test_claims_stand_under_their_figures_which_are_numbered_through_the_page(tmp_path):
    whole, panel, related, other = (kit.equal(name, 1, 1) for name in ("W < 1", "P1", "R1", "O1"))
    plate = kit.Plate("figure", kit.panels(1, 3)[0], "A caption.")
    plates = plate.with_claims([whole]), plate.with_claims(bc=[panel], not_drawn=[related])
    results = [
        replace(result(name, []), claims=claims, figures=[saved(plate, tmp_path)])
        for name, claims, plate in zip("ab", ([whole], [other, panel, related]), plates, strict=True)
    ]
    assert_in_order(
        page_of(results, tmp_path),
        *("<b>Figure 1.", "Claims on Figure 1<", "<td>W &lt; 1"),
        *("<b>Figure 2.", "Claims on Figure 2 (b, c)", "<td>P1", "not drawn in Figure 2", "<td>R1"),
        *("Further claims", "<td>O1"),
    )


def test_a_term_is_defined_once_under_its_first_use_and_folded_into_later_studies(tmp_path):
    terms = [
        kit.Term("Leg", "Half a pair."),
        kit.Term("Walk", "Moving on legs."),
        kit.Term("Pace $p$", "Steps a minute.", ["p"]),
        kit.Term("Swim", "Never used."),
    ]
    figure = saved(kit.Plate("figure", kit.panels()[0], "A caption."), tmp_path, labels=["$p_0$"])
    first = replace(
        result("first", []), answer="Yes.\n\nIt walks.\n\nIt walks on.", figures=[figure], terms=terms
    )
    second = replace(result("second", []), answer="No.\n\nA leg aches.", terms=terms)
    page = page_of([first, second], tmp_path)
    assert_in_order(
        page,
        *("It walks.", "Half a pair", "Moving on legs", "It walks on.", "A caption.", "Steps a minute"),
        *("A leg aches.", "Defined earlier: Leg<", "Half a pair"),
    )
    assert "Never used" not in page


@pytest.mark.parametrize(
    ("spelling", "used", "unused"),
    [
        ("u", "from u₀ on", "a unit"),
        ("s", "at (s, r)", "the teacher's"),
        ("K", "(1 − z²)K", "K-FAC"),
        ("L₁", "$L - L_1$", "L₀"),
        ("step unit", "Step units", "a step"),
        ("pos", "on pos,", "positive"),
    ],
)
def test_a_term_is_found_as_a_whole_word_or_symbol(spelling, used, unused):
    term = kit.Term("Name", "Meaning.", spelling)
    assert term.is_used_in(used) and not term.is_used_in(unused)


def test_an_end_and_a_truth_value_read_as_words_and_other_labels_stay_as_they_are():
    claims = [kit.equal("", value, value) for value in ("step_unit", True, "my_label")]
    assert [*map(wording.measured, claims)] == ["step unit", "yes", "my_label"]
    assert claims[0].measured == "step_unit"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("to -2.5e-07.", "to −2.5\u00a0×\u00a010<sup>−7</sup>."),
        ("< 1e+16, (-3)", "&lt; 10<sup>16</sup>, (−3)"),
        ("run_1e-05 1e-05.h5 2024-01-05 x-1", "run_1e-05 1e-05.h5 2024-01-05 x-1"),
    ],
)
def test_numbers_are_typeset_unless_they_are_part_of_a_name(text, shown):
    assert typeset_numbers(text) == shown


def test_a_bound_is_not_shown_as_a_prediction():
    claims = kit.at_most("", 2, 1), kit.at_least("", 2, kit.Estimate(3, 0.1)), kit.close("", 2, 2, atol=1)
    assert [*map(wording.predicted, claims)] == ["≤ 2", "≥ 2", "2"]


def test_formulas_are_typeset_and_all_else_is_escaped():
    page = typeset("<b> $a < b$ & $x^2$")
    assert page.startswith("&lt;b&gt; <svg") and "</svg> &amp; <svg" in page
    assert "<title>a &lt; b</title>" in page
    assert re.fullmatch(r'see <span class="short">\(<svg.*</svg>\)\.</span>', typeset("see ($x$)."))


@pytest.mark.parametrize("text", ["costs $5 and $6", r"$\nosuch$", "$x^$", r"$\,$"])
def test_what_is_no_formula_stays_text(text):
    assert typeset(text) == text


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        (r"so $-G^{-1}\nabla L$.", "so −G^(−1)∇ L."),
        (r"$\frac{r^{2}}{1 + z}\,\lambda\varepsilon$", "(r^2)/(1 + z) λε"),
        (r"$\mathrm{erf}(a/\sqrt{2})$ for \$1", "erf(a/√2) for $1"),
        (r"$\|\hat w\|$", "‖w\N{COMBINING CIRCUMFLEX ACCENT}‖"),
    ],
)
def test_formulas_are_spelt_out_for_the_terminal(text, spelt):
    assert plain(text) == spelt
