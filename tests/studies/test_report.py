import re
from pathlib import Path

import pytest

from studies import _kit as kit
from studies._kit import wording
from studies._kit.formulas import plain, typeset
from studies._kit.report import write_report
from studies._kit.runner import Result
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


def test_one_table_gathers_the_misprints_in_the_books_order_and_one_the_questions(tmp_path):
    results = [result("first", ["Theorem 1", "(12.139)"]), result("second", ["(12.55)–(12.56)"])]
    page = write_report(results, tmp_path).read_text(encoding="utf-8")
    misprints, questions = re.findall(r"<table>(.*?)</table>", page, re.DOTALL)[:2]
    assert re.findall(r"<td>(.*)<br><a", misprints) == ["(12.55)–(12.56)", "(12.139)", "Theorem 1"]
    assert misprints.count("a &lt; b") == 3
    assert re.findall(r"Is (\w+) open", questions) == ["first", "second"]


def test_a_bound_is_not_shown_as_a_prediction():
    claims = kit.at_most("", 2, 1), kit.at_least("", 2, kit.Estimate(3, 0.1)), kit.close("", 2, 2, atol=1)
    assert [*map(wording.predicted, claims)] == ["≤ 2", "≥ 2", "2"]


def test_formulas_are_typeset_and_all_else_is_escaped():
    page = typeset("<b> $a < b$ & $x^2$")
    assert page.startswith("&lt;b&gt; <svg") and "</svg> &amp; <svg" in page
    assert "<title>a &lt; b</title>" in page


@pytest.mark.parametrize("text", ["costs $5 and $6", r"$\nosuch$", "$x^$", r"$\,$"])
def test_what_is_no_formula_stays_text(text):
    assert typeset(text) == text


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        (r"so $-G^{-1}\nabla L$.", "so −G^(−1)∇ L."),
        (r"$\frac{r^{2}}{1 + z}\,\lambda\varepsilon$", "(r^2)/(1 + z) λε"),
        (r"$\mathrm{erf}(a/\sqrt{2})$ for \$1", "erf(a/√2) for $1"),
    ],
)
def test_formulas_are_spelt_out_for_the_terminal(text, spelt):
    assert plain(text) == spelt
