"""A rigorous c, with −dL/dt ≥ c on the stable side wherever L ≤ 2L₁. `docs/escape.md` has the argument.

It works in balls, and leaves out the factor 2/π of the inner product until the end.
"""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections.abc import Sequence

from flint import arb, arb_mat, ctx

# Nodes that repeat are moved outwards from their box by multiples of this, which the bits make up for.
_BITS, _APART = 512, arb(2) ** -58
# Where both nodes are within the square of this from 1, coordinate number _FAR is nearly a step's.
_CORNER, _FAR = 2.0**-17, 10**6

Measure = Sequence[tuple[arb, arb]]
# The ranges of √(1 − p) for the smaller node and for the larger.
Box = tuple[float, float, float, float]


def _coefficient(n: int) -> arb:
    return arb.bin_uiui(2 * n, n) / (arb(4) ** n * (2 * n + 1))


def _product(p: arb, i: int, q: arb, j: int) -> arb:
    """⟨[p], [q]⟩. A node at 0 that is the i-th of its list stands for the i-th Taylor coefficient."""
    if p.is_zero() or q.is_zero():
        n, other = (i, q) if p.is_zero() else (j, p)
        return _coefficient(n) * (other**n if not other.is_zero() else i == j)
    return arb.pi() / 2 if p == 1 and q == 1 else (p * q).sqrt().asin() / (p * q).sqrt()


def _determinants(nodes: list[arb], teacher: list[arb]) -> list[arb]:
    """Gram over Vandermonde determinants: of the nodes, then with each pair of the teacher's nodes added.

    Each increases with every node.
    """
    every, n = [*nodes, *teacher], len(nodes)
    gram = [[_product(p, i, q, j) for j, q in enumerate(every)] for i, p in enumerate(every)]

    def divided(rows: list[int], columns: list[int]) -> arb:
        pairs = [pair for places in (rows, columns) for pair in itertools.combinations(places, 2)]
        vandermonde = math.prod(every[j] - every[i] for i, j in pairs if not every[j].is_zero())
        return arb_mat([[gram[i][j] for j in columns] for i in rows]).det() / vandermonde

    first = [*range(n)]
    return [
        divided(first, first),
        *(divided([*first, i], [*first, j]) for i, j in ((n, n), (n, n + 1), (n + 1, n + 1))),
    ]


class _LeastLoss:
    """Bounds on the least loss over the span of a list of nodes, each given by its range of √(1 − p)."""

    def __init__(self, teacher: Measure) -> None:
        self.teacher, self._at_corner = teacher, functools.lru_cache(maxsize=2**16)(self._corner)

    def _corner(self, roots: tuple[float, ...], side: int) -> list[arb]:
        # The determinants are symmetric in the nodes, and those at 0 have to come first.
        nodes = (1 - arb(root) ** 2 for root in sorted(roots, reverse=True))
        moved = [p if p == 1 and side > 0 else p * (1 + side * k * _APART) for k, p in enumerate(nodes)]
        return _determinants(moved, [q for q, _ in self.teacher])

    def __call__(self, *ranges: tuple[float, float]) -> tuple[arb, arb]:
        near, far = zip(*ranges, strict=True)
        (least, *lows), (most, *highs) = self._at_corner(far, -1), self._at_corner(near, 1)
        nodes = [(1 - arb(x) ** 2).union(1 - arb(y) ** 2) for x, y in ranges]
        a, b = (mass * math.prod(q - p for p in nodes) for q, mass in self.teacher)
        total: arb = sum(
            (x * m.union(M) for x, m, M in zip((a * a, 2 * a * b, b * b), lows, highs, strict=True)), arb(0)
        )
        return (total.lower().max(0) / (2 * most)).lower(), (total / (2 * least)).upper()


def _least_loss_in_corner(teacher: Measure) -> arb:
    """A lower bound on the loss where both nodes are near 1, from a few coordinates of A[p₁] + B[p₁, p₂]."""
    p, rows = (1 - arb(_CORNER) ** 2).union(1), []
    for n in (*range(40), _FAR):
        weight = _coefficient(n).sqrt()
        rows.append([weight * x for x in (p**n, n * p ** (n - 1), sum(b * q**n for q, b in teacher))])
    gram = arb_mat(rows).transpose() * arb_mat(rows)
    return (gram.det() / (2 * (gram[0, 0] * gram[1, 1] - gram[0, 1] ** 2))).lower()


def rate_bound(units: Sequence[tuple[float, float]], plateau_loss: arb, slack: float) -> arb:
    """A proved lower bound c on −dL/dt, within the factor `slack` of the best that this method can give."""
    with ctx.workprec(_BITS):
        exact = [(arb(str(v)), arb(str(w))) for v, w in units]
        teacher = [(w * w / (1 + w * w), v * w / (1 + w * w).sqrt()) for v, w in exact]
        plateau = plateau_loss * arb.pi() / 2
        if not _least_loss_in_corner(teacher) > 2 * plateau:
            raise ArithmeticError("steps are not shown to have a loss above 2L₁")

        least_loss, floor = _LeastLoss(teacher), plateau * (1 - 2.0**-10)

        def is_above_floor(near: float, far: float) -> bool:
            middle = (near + far) / 2
            is_shown = least_loss((near, far))[0] > floor
            return is_shown or (
                far - near > 1e-7 and is_above_floor(near, middle) and is_above_floor(middle, far)
            )

        # Then the best unit is not linear, and the theorem gives L ≥ floor on the stable side.
        if not (least_loss((1, 1))[0] > plateau and is_above_floor(0, 1)):
            raise ArithmeticError("some single unit may be better than the plateau's")

        def bound(box: Box) -> float:
            first, second = box[:2], box[2:]
            if first[1] <= _CORNER or second[0] > first[1]:
                return math.inf
            if first[0] == 0:
                return -math.inf
            if (least := least_loss(first, second)[0]) > 2 * plateau:
                return math.inf
            rate = 4 * (least.max(floor) - least_loss(first, first, second)[1]) / arb.pi()
            return math.nextafter(float(rate.lower()), -math.inf) if rate.is_finite() else -math.inf

        heap, attained, count = [(-math.inf, (0.0, 1.0, 0.0, 1.0))], math.inf, 0
        while attained > heap[0][0] * slack:
            a, b, c, d = heapq.heappop(heap)[1]
            x, y, count = (a + b) / 2, (c + d) / 2, count + 1
            if count % 16 == 1 and y < x and (attained := min(attained, bound((x, x, c, c)))) <= 0:
                raise ArithmeticError("this way of bounding gives no positive rate for the teacher")
            # The bounds vary far more with the smaller node, which is the double one.
            for half in [(a, x, c, d), (x, b, c, d)] if 8 * (b - a) > d - c else [(a, b, c, y), (a, b, y, d)]:
                heapq.heappush(heap, (bound(half), half))
        return arb(heap[0][0])
