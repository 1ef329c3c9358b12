"""`$…$` in a study's texts: inline SVG for the report, and plain symbols for the terminal and JSON."""

from __future__ import annotations

import re
import unicodedata
from functools import cache

from markupsafe import Markup, escape
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath

# Pandoc's rule, which leaves "$5 and $6" alone.
FORMULA = re.compile(r"(?<!\\)\$(?=\S)([^$]*[^$\s\\])\$(?!\d)")
# A number as Python writes it, with its sign and its power of ten, unless it is part of a word or a path.
NUMBER = re.compile(r"(?<![\w./+)-])(-?)(\d+(?:\.\d+)?)(?:e([+-]\d+))?(?![\w-]|\.\w)")
# A drawn formula with the punctuation around it, which a browser would otherwise move to the next line.
PUNCTUATED = re.compile(r"\(?<svg[^>]*><title>[^<]*</title><path[^>]*></svg>[).,:;]+")
EM, MARGIN = 200, 4  # outlines are rounded to whole units
SCALE = 1.15  # STIX is small beside the page's fonts
COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
ACCENTS = {"hat": "\N{COMBINING CIRCUMFLEX ACCENT}", "tilde": "\N{COMBINING TILDE}"}
SYMBOLS = {
    "approx": "≈",
    "cdot": "·",
    "geq": "≥",
    "infty": "∞",
    "lambda": "λ",
    "langle": "⟨",
    "ldots": "…",
    "left": "",
    "leftarrow": "←",
    "leq": "≤",
    "mathrm": "",
    "nabla": "∇",
    "partial": "∂",
    "pm": "±",
    "propto": "∝",
    "rangle": "⟩",
    "right": "",
    "sqrt": "√",
    "sum": "Σ",
    "times": "×",
    "to": "→",
}


def typeset(text: str) -> Markup:
    """HTML for a study's text: formulas and powers of ten are typeset, and everything else is escaped."""
    parts = FORMULA.split(text)
    html = Markup().join(
        _svg(part) if k % 2 else typeset_numbers(part.replace(r"\$", "$")) for k, part in enumerate(parts)
    )
    return Markup(PUNCTUATED.sub(r'<span class="short">\g<0></span>', str(html)))


def typeset_numbers(text: str) -> Markup:
    """Escaped HTML in which a number such as -2.5e-07 reads −2.5 × 10⁻⁷."""

    def number(found: re.Match[str]) -> str:
        sign, digits, power = found.groups()
        if power:
            factor = "" if digits == "1" else f"{digits}\u00a0×\u00a0"
            digits = f"{factor}10<sup>{int(power)}</sup>"
        return (sign + digits).replace("-", "−")

    return Markup(NUMBER.sub(number, str(escape(text))))


def plain(text: str) -> str:
    """The text with each formula spelt out in ordinary characters."""
    return FORMULA.sub(lambda found: _spelt(found[1]), text).replace(r"\$", "$")


@cache
def _svg(tex: str) -> Markup:
    """Draw a formula as SVG outlines, which need no font and no script and so look the same everywhere."""
    try:
        font = FontProperties(family="STIXGeneral", math_fontfamily="stix")
        outline = TextPath((0, 0), f"${tex}$", size=EM, prop=font)
        segments = [
            (COMMANDS[code], points.reshape(-1, 2) * [1, -1])
            for points, code in outline.iter_segments(simplify=False)
            if code != Path.CLOSEPOLY
        ]
        xs, ys = zip(*(point for _, points in segments for point in points), strict=True)
    except (ValueError, AttributeError):  # the second for a formula that draws nothing
        return escape(f"${tex}$")  # a slip in a formula should not cost the whole report
    left, top = min(0, *xs) - MARGIN, min(ys) - MARGIN
    width, height, unit = max(xs) + MARGIN - left, max(ys) + MARGIN - top, SCALE / EM
    path = "".join(command + " ".join(f"{x:.0f}" for x in points.flat) for command, points in segments)
    return Markup(
        '<svg class="formula" role="img" viewBox="{:.0f} {:.0f} {:.0f} {:.0f}" '
        'style="width: {:.2f}em; vertical-align: {:.2f}em"><title>{}</title><path d="{}"/></svg>'
    ).format(left, top, width, height, width * unit, -(top + height) * unit, _spelt(tex), path)


def _spelt(tex: str) -> str:
    def grouped(text: str) -> str:
        return text if re.fullmatch(r"\d+|.", text) else f"({text})"

    def resolved(found: re.Match[str]) -> str:
        before, inside = found.groups("")
        return before + grouped(inside) if before else inside

    tex = re.sub(r"\\(hat|tilde) ([A-Za-z])", lambda found: found[2] + ACCENTS[found[1]], tex).replace(
        r"\|", "‖"
    )
    text = re.sub(r"\\(?!d?frac)([A-Za-z]+)", lambda found: _symbol(found[1]), re.sub(r"\\[,; ]", " ", tex))
    fraction, group = r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}", r"([_^√])?(?<!frac)(?<!\})\{([^{}]*)\}"
    while True:  # the innermost braces first
        shorter = re.sub(fraction, lambda found: f"{grouped(found[1])}/{grouped(found[2])}", text)
        if shorter == text and (shorter := re.sub(group, resolved, text)) == text:
            return text.replace("-", "−")
        text = shorter


def _symbol(command: str) -> str:
    if command in SYMBOLS:
        return SYMBOLS[command]
    case = "CAPITAL" if command[0].isupper() else "SMALL"
    try:
        return unicodedata.lookup(f"GREEK {case} LETTER {command.removeprefix('var').upper()}")
    except KeyError:
        return command
