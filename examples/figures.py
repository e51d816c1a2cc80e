"""Draw the manual's figures into docs/figures: python examples/figures.py. The guides' need NLLFIT_DATA."""

import os
import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import pandas as pd
from PIL import Image

import nllfit as nf

HERE = Path(__file__).resolve().parent


def save(figure, name):
    """With a small palette, to keep the file small."""
    path = HERE.parent / "docs" / "figures" / name
    figure.savefig(path, dpi=160)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(200, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


households = pd.read_csv(HERE / "engel.csv")
gamma = nf.fit("foodexp ~ log(income); sigma ~ log(income)", households, "gamma")
normal = nf.fit("foodexp ~ income", households)
plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "figure.constrained_layout.use": True})

figure, axes = plt.subplots(figsize=(7, 3.4))
gamma.plot.fit(households, axes=axes)
axes.set(xscale="log", yscale="log", xlabel="household income (log scale)", ylabel="spending on food (log scale)")
for axis, ticks in ((axes.xaxis, [400, 600, 1000, 2000, 3000, 5000]), (axes.yaxis, [250, 500, 1000, 2000, 4000])):
    axis.set_ticks(ticks, [f"{tick:,}" for tick in ticks])
axes.minorticks_off()
save(figure, "engel.png")

figure, rows = plt.subplots(2, 3, figsize=(10.5, 6))
for (first, second, third), model, title in zip(rows, (normal, gamma), ("normal", "gamma"), strict=True):
    model.plot.residuals(households, axes=first).set_title(f"{model.formula}, {title}", loc="left", fontsize=9)
    model.plot.worm(households, axes=second)
    model.plot.pit(households, axes=third)
save(figure, "checks.png")


def run_guide(name, figures, tables=()):
    """Run a guide's examples in a scratch folder, and keep the figures that they draw."""
    plt.close("all")
    with TemporaryDirectory() as folder, chdir(folder):
        for path in tables:
            Path(path.name).symlink_to(path)
        text = (HERE.parent / "docs" / "guides" / name).read_text("utf-8")
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    for number, file in zip(plt.get_fignums(), figures, strict=True):
        plt.figure(number).set_size_inches(7, 3.6)
        save(plt.figure(number), file)


run_guide("extremes.md", ["return_levels.png", "survival.png"])

# The guides' data are not the project's to ship, so their figures show fitted curves and no rows.
if "NLLFIT_DATA" in os.environ:
    boys = Path(os.environ["NLLFIT_DATA"], "reference/data/grip.csv")
    grip = nf.fit("grip ~ s(age); sigma ~ s(age)", boys, "bct")
    figure, axes = plt.subplots(figsize=(7, 4))
    grip.plot.centiles(boys, axes=axes).set(xlabel="age (years)", ylabel="grip strength")
    for points in axes.collections:
        points.set_visible(False)
    axes.grid(alpha=0.3)
    save(figure, "centiles.png")
    run_guide("claims.md", ["lift.png"], [Path(os.environ["NLLFIT_DATA"], "insurance/freMTPL2freq.csv.gz").resolve()])
