"""What the calibration rows say about rules: support and plausibility."""

import numpy as np

from fdfi.alternatives.tables import Cases, Context, RuleTable
from fdfi.core.parallel import row_blocks
from fdfi.core.types import Array

_CELLS_PER_BLOCK = 2**21


def calibration_support(context: Context, rules: RuleTable) -> Array:
    """The number of calibration rows that meet all of each rule's conditions."""
    is_used = np.zeros(len(context.conditions.feature) + 1, bool)
    is_used[rules.parts] = True
    used = np.flatnonzero(is_used[:-1])
    codes = context.reference.codes
    n_words = -(-len(codes) // 64)
    # One bit per calibration row; the last mask, which padding selects, admits them all.
    masks = np.zeros((len(used) + 1, n_words * 8), np.uint8)
    for block in row_blocks(len(used), _CELLS_PER_BLOCK // len(codes)):
        bits = np.packbits(_meets(context, used[block]), axis=1)
        masks[block, : bits.shape[1]] = bits
    masks[-1] = 255
    words, place = masks.view(np.uint64), np.append(is_used[:-1].cumsum() - 1, -1)
    if rules.parts.shape[1] == 1:
        return np.bitwise_count(words).sum(axis=1, dtype=np.int64)[place[rules.parts[:, 0]]]
    support = np.empty(len(rules), np.int64)
    for block in row_blocks(len(rules), _CELLS_PER_BLOCK // (8 * n_words)):
        first, *others = place[rules.parts[block]].T
        shared = words[first]
        for other in others:
            shared &= words[other]
        support[block] = np.bitwise_count(shared).sum(axis=1)
    return support


def plausibility(context: Context, cases: Cases, rules: RuleTable) -> Array:
    """The conformal p-value of each rule's example row."""
    from fdfi.alternatives.changes import ChangedRows

    p_values = np.empty(len(rules))
    for block in row_blocks(len(rules), _CELLS_PER_BLOCK // 16):
        part = rules.take(block)
        first = part.owner[0]
        changed = ChangedRows(
            cases.codes[first : part.owner[-1] + 1],
            (part.owner - first).astype(np.int64),
            features_of(context, part),
            example_codes(context, cases, part),
        )
        p_values[block] = context.reference.plausibility_test.p_values(changed)
    return p_values


def features_of(context: Context, rules: RuleTable) -> Array:
    """The column behind each part, and -1 for padding."""
    return np.append(context.conditions.feature, -1).take(rules.parts)


def own_codes(context: Context, cases: Cases, rules: RuleTable) -> Array:
    """The explained row's own value in each part's column."""
    return cases.codes[rules.owner[:, None], features_of(context, rules)]


def example_codes(context: Context, cases: Cases, rules: RuleTable) -> Array:
    """A value that satisfies each part. A factual rule is satisfied by the row itself."""
    return own_codes(context, cases, rules) if context.kind == "factual" else rules.example


def _meets(context: Context, indices: Array) -> Array:
    conditions = context.conditions
    values = context.reference.codes.T[conditions.feature[indices]]
    bounds = conditions.bounds[indices]
    inner = np.where(conditions.closed[indices], bounds, np.nextafter(bounds, [np.inf, -np.inf]))
    meets = (values >= inner[:, :1]) & (values <= inner[:, 1:])
    is_gap = np.isnan(bounds[:, 0])
    meets[is_gap] = np.isnan(values[is_gap])
    return meets
