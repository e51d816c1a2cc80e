"""The figure of a sweep: three losses side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nllfit.errors import InputError
from nllfit.report import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_sweep(curve: pd.DataFrame, axes: Any = None) -> list[Axes]:
    """The likelihood, NLL and sum of squares from `model.sweep`, each with the likeliest value marked."""
    likelihood = "likelihood, relative to its maximum" if getattr(curve, "attrs", {}).get("relative") else "likelihood"
    titles = {"likelihood": likelihood, "nll": "negative log-likelihood", "sse": "sum of squares"}
    if not isinstance(curve, pd.DataFrame) or not {"value", *titles} <= set(curve.columns):
        raise InputError("This figure takes the table that model.sweep returns.")
    if axes is None:
        axes = map(canvas.tidy, canvas.matplotlib("pyplot").subplots(1, 3, figsize=(10, 3.2), layout="constrained")[1])
    elif np.size(axes) != 3:
        raise InputError("A sweep is drawn on three axes, as from plt.subplots(1, 3).")
    panels, ordered = np.ravel(list(axes)).tolist(), curve.sort_values("value")
    best = ordered.iloc[ordered["nll"].argmin()]
    for panel, (column, title) in zip(panels, titles.items(), strict=True):
        panel.plot(ordered["value"], ordered[column], color=canvas.BLUE)
        panel.plot(best["value"], best[column], "o", color=canvas.ORANGE)
        note = "none for this response" if np.isnan(best[column]) else f"{best[column]:.4g} at {best['value']:.4g}"
        canvas.label(panel, curve.attrs.get("name", "value"), title, note)
    return panels
