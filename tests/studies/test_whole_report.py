"""The report of all the built-in studies, read as a browser shows it."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from studies._kit.formulas import FORMULA, plain
from studies._kit.report import write_report
from studies._kit.runner import Settings, run_all
from studies._kit.study import discover

RAW = re.compile(r".{0,30}(?:[_^`$\\]|\de[+-]\d|\b(?:absh|pinv|rcond|rtol|nan|True|False)\b).{0,30}")
# What a study must define if it uses it, and the term that does so.
NEEDS_A_TERM = {
    r"\bpos\b": "Teacher pos",
    r"\bneg\b": "Teacher neg",
    "“in”": "Teacher “in”",
    "“three”": "Teacher “three”",
    "“halving”": "Teacher “halving”",
    r"\bz\b|z₀": "Asymmetry z",
    r"\bR\b|R_[oe]": "Singular region R",
    r"\bK\b(?!-)": "K",
    "stable segment": "Stable and unstable segment",
    "step unit": "Step unit",
    "derivative unit": "Derivative unit",
    "linear unit(?!s)": "Linear unit",
    "dead unit": "Dead unit",
}
READ_PAGE = """() => {
    const text = (element) => element.textContent.replace(/\\s+/g, " ").trim();
    const all = (parent, selector) => [...parent.querySelectorAll(selector)];
    const links = all(document, 'a[href^="#"]').map((link) => link.getAttribute("href").slice(1));
    const sections = all(document, "section").map((section) => ({
        text: text(section),
        terms: all(section, "dt").map(text),
        figures: all(section, ".result").map((figure) => ({
            label: text(figure.querySelector("figcaption b")),
            is_drawn: figure.querySelector("img").naturalWidth > 0,
            verdicts: all(figure, ".verdict").length,
        })),
    }));
    const overflow = document.documentElement.scrollWidth - document.documentElement.clientWidth;
    // Commands and paths are shown as they are typed, and a formula's title is not drawn.
    all(document, "pre, .files, svg title, style").forEach((element) => element.remove());
    const broken = links.filter((id) => !document.getElementById(id));
    return {sections, overflow, broken, text: text(document.body)};
}"""


def read_on_a_phone(path):
    assert shutil.which("chromium"), "this test needs Chromium: apt-get install chromium"
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 740}, is_mobile=True)
        page.goto(path.as_uri(), timeout=120_000)
        return page.evaluate(READ_PAGE)


def check_report(results, out):
    assert [(result.study.name, claim) for result in results for claim in result.surprises] == []
    page = read_on_a_phone(write_report(results, out))
    assert (page["overflow"], page["broken"]) == (0, [])
    assert RAW.findall(page["text"]) == []

    figures = [figure for section in page["sections"] for figure in section["figures"]]
    assert [figure["label"] for figure in figures] == [f"Figure {n + 1}." for n in range(len(figures))]
    assert all(figure["is_drawn"] and figure["verdicts"] for figure in figures)
    for result, section in zip(results, page["sections"], strict=True):
        name, labels = result.study.name, [text for figure in result.figures for text in figure.labels]
        assert sum(figure["verdicts"] for figure in section["figures"]) == len(result.claims), name
        assert RAW.findall(FORMULA.sub("", "\n".join(labels))) == [], name
        text = "\n".join([section["text"], *map(plain, labels)])
        needed = {term for use, term in NEEDS_A_TERM.items() if re.search(use, text)}
        assert needed <= set(section["terms"]), name


@pytest.mark.timeout(1800)  # run by itself, it computes every study
def test_the_report_of_every_study_at_the_quick_size(quick):
    check_report(quick.results(), quick.out)


@pytest.mark.full_size
@pytest.mark.timeout(4 * 3600)
def test_the_report_of_every_study_at_the_full_size(tmp_path):
    check_report(list(run_all(list(discover().values()), Settings(tmp_path))), tmp_path)
