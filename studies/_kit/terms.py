"""Terms that the report defines where a study first uses them, and those that many studies share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flowlab import InputError
from studies._kit.formulas import plain


@dataclass(frozen=True)
class Term:
    """A word or a symbol with its meaning.

    `used_as` lists the words and symbols that count as a use of the term; by default only the name does.
    """

    name: str
    meaning: str
    used_as: Sequence[str] = ()

    def __post_init__(self) -> None:
        spellings = (self.used_as,) if isinstance(self.used_as, str) else tuple(self.used_as) or (self.name,)
        if not all(spelling.strip() for spelling in spellings):
            raise InputError(f"the term {self.name!r} has an empty spelling; expected a word or a symbol")
        object.__setattr__(self, "used_as", spellings)

    def is_used_in(self, text: str) -> bool:
        text = _flattened(text)
        return any(re.search(_pattern(spelling), text) for spelling in self.used_as)


def terms_used_in(texts: Iterable[str], terms: Sequence[Term]) -> list[Term]:
    """The terms that the texts use, and those that their meanings use in turn, in the order of `terms`."""
    found: set[Term] = set()
    text = "\n".join(texts)
    while new := {term for term in terms if term not in found and term.is_used_in(text)}:
        found |= new
        text = "\n".join(term.meaning for term in new)
    return [term for term in terms if term in found]


def _flattened(text: str) -> str:
    """The text with its subscripts and superscripts on the line, so that `$L_1$` and L₁ are equal."""
    return unicodedata.normalize("NFKC", plain(text)).replace("_", "")


def _pattern(spelling: str) -> str:
    """A word matches in either case and in the plural. A symbol matches exactly, but not inside a word."""
    text = _flattened(spelling)
    if re.search("[A-Za-z][a-z]{2}", text):
        return rf"(?i)(?<![a-z]){re.escape(text)}s?(?![a-z])"
    if text[0].isascii():
        return rf"(?<![A-Za-z'’]){re.escape(text)}(?![A-Za-z]|-[A-Z])"
    return re.escape(text)


GENERAL = (
    Term(
        "Teacher",
        "A fixed network that supplies the right outputs. The network that learns them is the student.",
    ),
    Term(
        "Erf unit",
        r"A hidden unit, or neuron, with the output $\varphi(wx)$ for the input $x$ and the weight $w$. "
        r"Here $\varphi(a) = \mathrm{erf}(a/\sqrt{2})$ is the book's sigmoid, which rises from −1 to 1.",
        ["erf", "φ"],
    ),
    Term(
        "Fisher matrix $G$",
        "The metric that measures a small change of the weights by its effect on the model's predictions.",
        ["G", "Fisher matrix"],
    ),
    Term("Hessian $H$", "The matrix of the second derivatives of the loss.", ["H", "Hessian"]),
    Term(
        "Plain and natural flow",
        "Learning with infinitely small steps, in a continuous time $t$. The plain flow moves the weights "
        r"against the ordinary gradient of the loss $L$, with the velocity $-\nabla L$. The natural flow "
        r"has the velocity $-G^{-1}\nabla L$. A run is one numerical solution of a flow.",
        ["flow", "plain gradient"],
    ),
    Term(
        r"Gain $\eta$",
        "The step size of learning in discrete steps, which the book calls the learning constant. On-line "
        "learning takes one step for each example.",
        ["gain", "η"],
    ),
    Term("Chain", "One simulated learner with a stream of random examples to itself."),
    Term(
        "Label noise",
        "Gaussian noise that is added to the teacher's outputs. Its size is the standard deviation.",
    ),
    Term(
        "Damping",
        r"Adding $\lambda I$ to the metric before it is inverted, where $I$ is the identity and $\lambda$ a "
        "small number. It keeps the inverse finite.",
        ["damp", "damping", "damped"],
    ),
    Term("Chart", "A choice of coordinates for the weights."),
    Term(
        "Condition number",
        "A matrix's largest eigenvalue over its least. Solving with the matrix can magnify errors by this "
        "factor.",
    ),
    Term("float64", "A computer's ordinary numbers, which have 53 bits, or about 16 decimal digits."),
    Term(
        "Quadrature", "Numerical integration. Here it gives predictions that do not depend on what they test."
    ),
    Term(r"$\langle\ldots\rangle$", "The mean of what stands between the brackets.", ["⟨"]),
    Term("e-fold", "A change by the factor 2.718…, which is one unit of the natural logarithm."),
)

PERCEPTRON = (
    GENERAL[0],
    Term(
        "Student",
        r"Unless a study says otherwise, the network $f(x) = v_1\varphi(w_1x) + v_2\varphi(w_2x)$ of two "
        "hidden units, with the input weights $w_1$, $w_2$ and the output weights $v_1$, $v_2$. Its input "
        "$x$ is standard normal. Its loss $L$ is half the mean square of $f - f_0$, where $f_0$ is the "
        "teacher's output.",
        ["student", "teacher", "L", "f", "v", "w"],
    ),
    *GENERAL[1:],
    Term(
        "Distance $u$",
        "The difference $w_2 - w_1$ between the input weights of the two units. The index 0, as in $u_0$, "
        "marks a value at the start of a run.",
        ["u"],
    ),
    Term(
        "Asymmetry $z$",
        r"The ratio $(v_1 - v_2)/(v_1 + v_2)$. It is 0 if the output weights are equal, $\pm 1$ if one of "
        "them is zero, and larger in size if their signs differ.",
        ["z"],
    ),
    Term(
        "$s$ and $r$",
        "The weights of the one unit that the two merge into: the output weight $r = v_1 + v_2$, and the "
        "input weight $s = (v_1w_1 + v_2w_2)/r$. The coordinates $(u, z, s, r)$ are the overlap chart.",
        ["s", "r", "overlap chart"],
    ),
    Term(
        "Singular region $R$",
        "The weights at which the student acts as a single unit, so that $G$ has no inverse; the book's "
        "critical region. On its overlap set $R_o$ the units coincide ($u = 0$). On its elimination set "
        r"$R_e$ one is switched off ($z = \pm 1$). A teacher is in $R$ if it is a single unit.",
        ["R", "$R_o$", "$R_e$", "singular region", "singular set", "overlap set", "elimination set"],
    ),
    Term(
        "Plateau",
        "The part of $R$ where the student is the single unit that fits the teacher best. The loss there is "
        "$L_1$. A run escapes when its loss falls below $L_1$, and is trapped if it comes to rest on the "
        "plateau. A study that times or counts escapes by a lower loss, such as half of $L_1$, says so.",
        ["plateau", "L₁"],
    ),
    Term(
        "$K$",
        "A number, fixed by the teacher, that says whether parting the units lowers the loss. Near the "
        r"plateau, $L \approx L_1 - \frac{1}{2}(1 - z^2)Ku^2$.",
    ),
    Term(
        "Stable and unstable segment",
        "Where $(1 - z^2)K < 0$, parting the units raises the loss, and the plateau attracts the plain "
        "flow. That part is the stable segment, and the rest is the unstable one. They meet at the edges "
        "$|z| = 1$.",
        ["segment", "stable part", "stable side"],
    ),
    Term(
        "Teacher pos",
        r"$10\varphi(0.4x) + 5\varphi(4x)$. Its $K$ is positive, so its stable segment is $|z| > 1$.",
        ["pos"],
    ),
    Term(
        "Teacher neg",
        r"$10\varphi(0.3x) - 10\varphi(x)$. Its $K$ is negative, so its stable segment is $|z| < 1$.",
        ["neg"],
    ),
    Term(
        "Teacher “in”",
        r"The single unit $\varphi(x)$, which lies in $R$. The student has a unit to spare.",
        ["“in”"],
    ),
    Term(
        "Blow-down chart",
        r"The coordinates $\delta = (1 - z^2)u^2$ and $\gamma = z(1 - z^2)u^3$, with $s$ and $r$. They "
        "shrink all the weights in $R$ that give one function to one point.",
        ["blow-down", "δ", "γ"],
    ),
    Term(
        "End of the natural flow",
        "A finite time $t^*$ past which the flow has no solution, because a weight becomes infinite or $G$ "
        "loses its inverse. Each kind of end is named after what a unit turns into.",
        ["t*", "$t^*$", "ceases to exist", "natural flow ends", "natural flow's ends", "named end"],
    ),
    Term(
        "Step unit",
        "An end of the natural flow at which an input weight runs to infinity, so that its unit becomes a "
        "step function.",
    ),
    Term(
        "Derivative unit",
        "An end of the natural flow at which the two units merge while their output weights run to opposite "
        r"infinities. Their sum then holds the derivative $x\,\varphi'(wx)$ of a unit.",
    ),
    Term(
        "Linear unit",
        "An end of the natural flow at which an input weight falls to zero while the output weight runs to "
        "infinity, so that the unit becomes a straight line.",
    ),
    Term(
        "Dead unit",
        "An end of the natural flow at which an output weight reaches zero, so that its unit is switched "
        "off.",
    ),
)
