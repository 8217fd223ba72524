"""Run the examples, and save what they print and a figure: `python docs/figures/examples.py`.

Names on the command line choose some of them. `index` is the figure of the first page.
"""

import contextlib
import io
import pathlib
import re
import runpy
import sys
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import jaxbayes as jb

FOLDER = pathlib.Path(__file__).parent
EXAMPLES = FOLDER.parents[1] / "examples"


def panels(count=1):
    size = 6 if count == 1 else 9, 3.2
    return plt.subplots(1, count, figsize=size, layout="constrained")[1]


def coin(e):
    jb.plot.prior_to_posterior(e.in_p, e.s, inputs={"flips": e.N}, limits=(0, 1), ax=panels())


def bus(e):
    jb.plot.marginal(e.integrated, limits=(5, 210), label="tau (minutes)", ax=panels())


def eddington(e):
    left, right = panels(2)
    jb.plot.prior_to_posterior(e.model, e.counts, ax=left)
    jb.plot.marginal(e.gamma, label="flux", ax=right)


def cluster(e):
    jb.plot.prior_to_posterior(e.in_log, e.measured, label=r"$\log_{10} M$", ax=panels())


def normal(e):
    forecast = jb.fisher(e.normal, e.truth, data=e.experiments[0])
    labels = {"mu": r"$\hat\mu$", "sigma": r"$\hat\sigma$"}
    jb.plot.corner(e.estimates, forecast, labels=labels, legend=["fits", "Cramér-Rao"])


def supernova(e):
    left, right = panels(2)
    jb.plot.marginal(e.posterior.marginal("tau"), label=r"$\tau$ (s)", ax=left)
    jb.plot.marginal(e.posterior.marginal("N"), label="$N$", ax=right)


def forecast(e):
    surveys = (survey.marginalize("noise") for survey in (e.wide, e.deep))
    jb.plot.corner(*surveys, e.both, legend=["wide", "deep", "both"])


def catalogue(e):
    jb.plot.intervals(
        jb.Interval(e.lower[:41], e.upper[:41]), label="signal", xlabel="row", ax=panels()
    )


def exposure(e):
    ax, shares = panels(), np.linspace(0.1, 0.97, 100)
    ax.plot(shares, [e.error(share) for share in shares])
    ax.plot(e.best, e.error(e.best), "o")
    ax.set(xlabel="share of the time on the source", ylabel="error of the signal")


FIGURES = {
    draw.__name__: draw
    for draw in (coin, bus, eddington, cluster, normal, supernova, forecast, catalogue, exposure)
}


def save(name):
    buffer = io.BytesIO()
    plt.gcf().savefig(buffer, dpi=110)
    Image.open(buffer).convert("RGB").quantize(64).save(FOLDER / f"{name}.png", optimize=True)
    plt.close("all")


def main(names):
    for name in names:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if name == "index":
                page = (FOLDER.parent / "index.md").read_text("utf-8")
                exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)), {})
            else:
                example = SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))
        (FOLDER / f"example-{name}.txt").write_text(printed.getvalue(), "utf-8")
        if name in FIGURES:
            FIGURES[name](example)
        if plt.get_fignums():
            save(f"example-{name}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["index", *sorted(path.stem for path in EXAMPLES.glob("*.py"))])
