"""A few of the rows, weighted to stand for all. They are the same rows however the data are cut into blocks."""

from functools import partial, reduce

import numpy as np

from nllfit.blocks import Blocks, lots
from nllfit.engine.blocks import Block, level_counts
from nllfit.engine.layout import Layout
from nllfit.engine.leverage import row_covariances
from nllfit.engine.rows import Rows
from nllfit.families.likelihood import BLOCK_ROWS
from nllfit.optimize.inverse import Inverse
from nllfit.plumbing.arrays import Bools, Floats

_RARE_LEVEL_ROWS = 12
"""Each level is given about so many rows, or all that it has."""
_RARE_SHARE = 0.2
"""Where fewer than this share of the rows differ from the usual value, those are events."""
_PLAIN_PART, _PART_BESIDE_EVENTS, _EVENTS_PART = 0.97, 0.55, 0.4
"""Of the sample's size. They come to less than 1, so that chance does not spill it into a further block."""
_FAR_OUTSIDE = 100
"""The leverage of a row that the sample cannot speak for."""
_MOST_MISSED = 2000


def sample_size(layout: Layout) -> int:
    return BLOCK_ROWS * (1 + layout.core_size // 120)


def needs_subsample(n_rows: int, layout: Layout) -> bool:
    return n_rows >= 3 * sample_size(layout)


def subsample(rows: Rows, blocks: Blocks[Block], is_free: Bools, seed: int) -> Rows:
    """Rare levels are drawn more often, and so are rare events: claims among policies, or either Bernoulli outcome.

    `blocks` holds the same rows, perhaps in fewer pieces.
    """
    layout, fraction = rows.layout, sample_size(rows.layout) / len(rows)
    factors = [
        (i, j)
        for i, matrix in enumerate(rows.glimpse.matrices)
        for j in matrix.factors()
        if is_free[layout.places[layout.designs.index(i)]][matrix.columns[j]].any()
    ]
    parts, counts = blocks.total(
        lambda block: (
            _draw(_PLAIN_PART * fraction, {}, 0.0, 0.0, seed, block),
            {at: level_counts(block, *at) for at in factors},
        )
    )
    y = np.concatenate([part.observed.y for part in parts])
    usual = np.median(y)
    unusual_share = max(np.mean(y != usual), 1 / 2000)
    event_chance = min(_EVENTS_PART * fraction / unusual_share, 1) if unusual_share < _RARE_SHARE else 0
    share = (_PART_BESIDE_EVENTS if event_chance else _PLAIN_PART) * fraction
    needed = {at: np.minimum(_RARE_LEVEL_ROWS / np.maximum(count, 1), 1) * (count > 0) for at, count in counts.items()}
    level_chances = {at: chances for at, chances in needed.items() if (chances > share).any()}
    if event_chance or level_chances:
        parts = blocks.total(partial(_draw, share, level_chances, event_chance, usual, seed))
    return Rows.of(parts[0].joined(parts).split(), layout)


def _draw(
    share: float,
    level_chances: dict[tuple[int, int], Floats],
    event_chance: float,
    usual: float,
    seed: int,
    block: Block,
) -> list[Block]:
    chances = [table.take(block.matrices[i].factors()[j].codes) for (i, j), table in level_chances.items()]
    chances += [event_chance * (block.observed.y != usual)] if event_chance else []
    chance = reduce(np.maximum, chances, np.asarray(share))
    if not len(drawn := np.flatnonzero(lots(block.first, len(block), seed) < chance)):
        return []
    part = block[drawn]
    part.observed.weights[:] /= chance[drawn] if chances else share
    return [part]


def with_missed_rows(sample: Rows, rows: Rows, inverse: Inverse) -> Rows | None:
    """The sample and some rows far outside its span, if there are any. `inverse` inverts its Gram matrix, eased."""
    layout = rows.layout

    def missed(block: Block) -> list[Block]:
        leverage = np.einsum("raa->r", row_covariances(layout, block.matrices, inverse))
        far = np.flatnonzero(leverage * block.observed.weights > _FAR_OUTSIDE)[:_MOST_MISSED]
        return [block[far]] if len(far) else []

    def joined(kept: list[Block], more: list[Block]) -> list[Block]:
        return kept + more if sum(map(len, kept)) < _MOST_MISSED else kept

    found = rows.blocks.total(missed, joined)
    return Rows.of(Block.joined([*sample.held, *found]).split(), layout) if found else None
