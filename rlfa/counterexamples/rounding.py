"""Makes an unstable problem's numbers short enough to print."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np

from rlfa.counterexamples.drafts import Draft
from rlfa.counterexamples.scoring import Scorer

_DENOMINATORS = (1, 2, 3, 4, 5, 10, 20, 100, 1000)
_DISCOUNTS = (0.5, 0.8, 0.9, 0.95, 0.99)

# For each part in turn, the share of the first score that its rounding must leave.
_STAGES = (("moves", 0.7), ("target", 0.6), ("features", 0.4), ("behavior", 0.3), ("discount", 0.2))


def simplified(scorer: Scorer, draft: Draft, score: float) -> Draft | None:
    """With fractions for chances and whole features, or None if no such problem is as unstable."""
    parts = {"moves", "features", "discount", *scorer.form.policies}
    for stages in (_STAGES, [(name, _STAGES[-1][1]) for name, _ in _STAGES]):
        for name, share in (stage for stage in stages if stage[0] in parts):
            rows = getattr(draft, name).shape[:-1] if name != "features" else ()
            for row in np.ndindex(rows):
                rivals = [_with(scorer, draft, name, row, x) for x in _shorter(draft, name, row)]
                if (simplest := _first(scorer, rivals, share * score)) is None:
                    return None
                draft = simplest
    return draft


def whole(x: np.ndarray) -> Iterator[np.ndarray]:
    """Whole numbers in about the same ratios, the smallest first."""
    for largest in (*range(1, 11), 20, 50, 100, 1000):
        yield np.round(x * largest / np.abs(x).max(initial=1e-300)) + 0


def _shorter(draft: Draft, name: str, row: tuple[int, ...]) -> Sequence[np.ndarray | float]:
    """What might take the place of a part, the shortest first."""
    x = np.asarray(getattr(draft, name))[row]
    if name == "discount":
        return [*(discount for discount in _DISCOUNTS if discount < x), x]
    if name == "features":
        return [*whole(x * np.sign(x.sum() or 1))]
    certain, rounded = np.eye(len(x))[np.argsort(-x)], [_rounded(x, n) for n in _DENOMINATORS]
    if name == "behavior":
        return [np.full_like(x, 1 / len(x)), *(chances for chances in rounded if chances.all())]
    return [*certain, *rounded]


def _rounded(chances: np.ndarray, denominator: int) -> np.ndarray:
    return np.diff(np.round(denominator * chances.cumsum()), prepend=0) / denominator


def _with(scorer: Scorer, draft: Draft, name: str, row: tuple[int, ...], new: object) -> Draft:
    (part := np.array(getattr(draft, name)))[row] = new
    if name == "features" and (part * draft.features).sum() < 0:
        draft = draft._replace(heading=-draft.heading)
    draft = draft._replace(**{name: part})
    return draft if "target" in scorer.form.policies else draft._replace(target=draft.behavior)


def _first(scorer: Scorer, drafts: list[Draft], bar: float) -> Draft | None:
    """That scores at most `bar`, headed along its own unstable ray."""
    scores, rays = scorer(jax.tree.map(lambda *xs: np.array(xs), *drafts))
    return next((drafts[i]._replace(heading=rays[i]) for i in np.flatnonzero(scores <= bar)), None)
