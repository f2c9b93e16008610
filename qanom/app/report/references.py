"""What the report shows of the reference circuits that later batches measured again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from qanom.core.drawing import PALETTE
from qanom.store import Document

_VERDICTS = {
    "steady": ("steady", PALETTE[0], "o"),
    "harmless": ("harmless drift", PALETTE[5], "D"),
    "corrected": ("drift corrected", PALETTE[4], "s"),
    "failed": ("p-values void", PALETTE[1], "X"),
}
_MOST_TICKS = 4


def summary(checks: Sequence[Document]) -> str:
    counts = Counter(check.description["verdict"] for check in checks)
    listed = (f"{words} in {counts[key]}" for key, (words, *_) in _VERDICTS.items() if counts[key])
    return (
        f"Reference circuits of training rows were measured again with {len(checks)} later "
        f"batch{'es' * (len(checks) > 1)}: {', '.join(listed)}."
    )


def figure(checks: Sequence[Document]) -> Figure:
    """Each batch's mean changes since training, within the band that shot noise allows."""
    drawn = Figure(figsize=(4.9, 3.4))
    drawn.subplots_adjust(left=0.16, right=0.95, bottom=0.2, top=0.96)
    axes = drawn.add_subplot(xlabel="later batch (UTC)", ylabel="mean change since training")
    places = range(len(checks))
    reach = np.array([3 * check["shift_error"].max() for check in checks])
    axes.bar(places, 2 * reach, 1, -reach, color="#e4e4e4", label="3 standard errors")
    for verdict, (words, colour, marker) in _VERDICTS.items():
        if own := [at for at in places if checks[at].description["verdict"] == verdict]:
            shifts = [checks[at]["shift"] for at in own]
            across = np.repeat(own, list(map(len, shifts)))
            axes.scatter(across, np.concatenate(shifts), 16, colour, marker=marker, label=words)
    ticks = places[:: -(-len(checks) // _MOST_TICKS)]
    axes.set_xticks(ticks, [checks[at].description["time"][:16].replace("T", "\n") for at in ticks])
    low, high = axes.get_ylim()
    axes.set_ylim(low - 0.05 * (high - low), high + 0.3 * (high - low))
    axes.legend(ncols=2, loc="upper left")
    return drawn
