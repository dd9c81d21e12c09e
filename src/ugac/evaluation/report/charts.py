"""The report's curves, as SVG. Each is a picture of its own, so that they stack on a phone."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ugac.data.perturbations import LEVEL_NAMES, LEVELS, PERTURBATIONS
from ugac.evaluation.metrics import SPARSIFICATION_STEPS
from ugac.evaluation.scores import LABEL_MEASURES, MEASURES, UNCHANGED, MethodScores
from ugac.evaluation.uncertainty import SIGMAS, NoiseLevelScores, SigmaScores

_COLOURS = "#0b5fd0 #e8590c #2f9e44 #9c36b5 #c92a2a #0c9fb0 #b08900 #d6336c #5c940d #5f3dc4"
_GREY = "#6c757d"
_MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖", "*": "★"}
_DASHES = {":": "· · ·", "--": "– –", "-.": "– · –"}
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#adb5bd",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titley": 1,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 4),
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e9ecef",
    "svg.fonttype": "none",
    "svg.hashsalt": "ugac",
    "text.parse_math": False,  # a model's name may hold dollar signs
}
_PANEL_INCHES = 3.7, 2.6
_LEGEND_ACROSS = 6
_LEGEND_ROW_INCHES = 0.25
_FIGURE_1_PANELS = 3

type Panel = Callable[[Axes], None]


class Line(NamedTuple):
    """How an answer is drawn, and shown in the page's legend."""

    method: MethodScores
    colour: str
    symbol: str
    style: dict[str, Any]


def lines(methods: Sequence[MethodScores]) -> list[Line]:
    """Choose the answers to draw: all but the trivial ones, of which the copy and the best."""
    trivial = [method for method in methods if method.trivial]
    best = max(trivial, key=lambda method: method.primary_score)
    own = [method for method in methods if not method.trivial]
    rivals = [trivial[0]] if best is trivial[0] else [trivial[0], best]
    marked = zip(own, cycle(_COLOURS.split()), cycle(_MARKERS))
    return [
        *(Line(m, colour, _MARKERS[marker], {"marker": marker}) for m, colour, marker in marked),
        *(
            Line(method, _GREY, _DASHES[dash], {"linestyle": dash, "linewidth": 1.2, "zorder": 1})
            for method, dash in zip(rivals, _DASHES, strict=False)
        ),
    ]


def over_gaussian_noise(methods: Sequence[MethodScores]) -> list[Panel]:
    """Return the paper's Figure 1, with the best measures that the data allows."""
    ranked = (*LABEL_MEASURES[:3], "psnr", "ssim", "change_mse", "change_ssim")
    first = next(method for method in methods if method.kinds)
    known = [name for name in ranked if first.value(name, "gaussian") is not None]
    return [over_damage(methods, name, ["gaussian"])[0] for name in known[:_FIGURE_1_PANELS]]


def over_damage(methods: Sequence[MethodScores], name: str, kinds: Sequence[str]) -> list[Panel]:
    """Return a measure over the levels of each kind, all on one scale.

    Hollow markers stand for imitated damage. An answer that met no damage keeps its clean score.
    """
    levels, measure = (0, *LEVELS), MEASURES[name]
    drawn = [line for line in lines(methods) if line.method.value(name, kinds[0], 0) is not None]
    if name in UNCHANGED:
        drawn = [line for line in drawn if line.method.kinds]

    def values(method: MethodScores, kind: str) -> list[float]:
        met = method.value(name, kind) is not None
        return [method.value(name, kind, level if met else 0) or 0 for level in levels]

    every = [value for line in drawn for kind in kinds for value in values(line.method, kind)]
    margin = 0.06 * (max(every) - min(every)) or 0.1

    def draw(kind: str, axes: Axes) -> None:
        for method, colour, _, style in drawn:
            hollow = kind in method.kinds and method.robustness(kind, "imitated")
            look: dict[str, Any] = {
                "color": colour,
                "markersize": 4.5,
                "markerfacecolor": "w" if hollow else colour,
            }
            axes.plot(levels, values(method, kind), label=method.title, **look, **style)
        perturbation = PERTURBATIONS[kind]
        steps = zip(LEVEL_NAMES, (0, *perturbation.strengths), strict=True)
        axes.set_xticks(levels, [f"{word}\n{strength:g}" for word, strength in steps])
        axes.set(title=perturbation.title, xlabel=perturbation.measure)
        axes.set_ylabel(measure.title + ("," + measure.unit if measure.unit else ""))
        axes.set_ylim(min(every) - margin, max(every) + margin)

    return [partial(draw, kind) for kind in kinds]


def of_sigma(scores: NoiseLevelScores) -> list[Panel]:
    """Return the sparsification curves and the reliability plot."""
    sigmas: list[tuple[SigmaScores, dict[str, Any]]] = [
        (getattr(scores, name), {"color": colour, "label": title})
        for (name, title), colour in zip(SIGMAS.items(), _COLOURS.split(), strict=False)
    ]
    ideal: dict[str, Any] = {"color": _GREY, "linestyle": ":", "label": "the error itself"}

    def sparsification(axes: Axes) -> None:
        removed = [100 * step / SPARSIFICATION_STEPS for step in range(SPARSIFICATION_STEPS)]
        for own, look in sigmas:
            axes.plot(removed, own.sparsification, **look)
        axes.plot(removed, scores.best_sparsification, **ideal)
        axes.set(title="Sparsification", xlabel="% of pixels removed, from the highest σ")
        axes.set_ylabel("Mean error left, relative")
        axes.legend(loc="best", frameon=False, fontsize=8)

    def reliability(axes: Axes) -> None:
        for own, look in sigmas:
            axes.plot(*zip(*own.reliability, strict=True), marker="o", markersize=4.5, **look)
        axes.axline((0, 0), slope=1, **ideal)
        axes.set(title="Reliability", xlabel="σ, in ten equal shares of the pixels")
        axes.set_ylabel("Root mean square error")

    return [sparsification, reliability]


def svg(panels: Sequence[Panel], legend_entries: int = 0) -> bytes:
    """Draw panels side by side; with room for so many entries, under the first one's legend."""
    legend = _LEGEND_ROW_INCHES * -(-legend_entries // _LEGEND_ACROSS)
    width, height = _PANEL_INCHES[0] * len(panels), _PANEL_INCHES[1] + legend
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height))
        for index, draw in enumerate(panels):
            # Fixed margins: measuring the labels for a layout takes longer than drawing.
            left, inches = _PANEL_INCHES[0] * index + 0.65, (2.8, 1.7)
            axes = figure.add_axes(
                (left / width, 0.62 / height, inches[0] / width, inches[1] / height)
            )
            axes.xaxis.set_label_coords(0.5, -0.26)
            axes.yaxis.set_label_coords(-0.17, 0.5)
            draw(axes)
        if legend:
            handles = figure.axes[0].lines[:]
            figure.legend(handles=handles, loc="upper center", ncols=_LEGEND_ACROSS, frameon=False)
        file = io.BytesIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=metadata)
    return file.getvalue()
