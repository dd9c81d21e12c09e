"""The report's curves, as SVG. Hollow markers stand for imitated damage."""

import io
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec

from ugac.data.perturbations import LEVELS, PERTURBATIONS
from ugac.evaluation.metrics import SPARSIFICATION_STEPS
from ugac.evaluation.scores import LABEL_MEASURES, MEASURES, MethodScores
from ugac.evaluation.uncertainty import SIGMAS, NoiseLevelScores

_COLOURS = "0b5fd0 e8590c 2f9e44 9c36b5 c92a2a 0c9fb0 b08900 d6336c 5c940d 5f3dc4"
_MARKERS = "os^Dv<>PX*"
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#adb5bd",
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e9ecef",
    "svg.fonttype": "none",
    "svg.hashsalt": "ugac",
}
_ACROSS = 3
_PANEL_INCHES = 3.7, 2.5
_LEGEND_ACROSS = 6
_LEGEND_ROW_INCHES = 0.25


def over_gaussian_noise(methods: Sequence[MethodScores]) -> bytes:
    """Draw the paper's Figure 1, with the best measures that the data allows."""
    ranked = (*LABEL_MEASURES[:3], "psnr", "ssim", "change_mse", "change_ssim")
    known = [name for name in ranked if methods[0].value(name, "gaussian") is not None]
    return _panels(methods, [(name, "gaussian") for name in known[:_ACROSS]], by_kind=False)


def over_all_damage(methods: Sequence[MethodScores], measure: str) -> bytes:
    kinds = methods[0].runs[0].robustness
    return _panels(methods, [(measure, kind) for kind in kinds], by_kind=True)


def of_sigma(trial: NoiseLevelScores) -> bytes:
    """Draw the sparsification curves and the reliability plot."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure, grid = _figure(rows=1, across=2, entries=len(SIGMAS) + 1)
        sparse, reliable = (figure.add_subplot(grid[index]) for index in range(2))
        removed = [100 * step / SPARSIFICATION_STEPS for step in range(SPARSIFICATION_STEPS)]
        for (name, title), colour in zip(SIGMAS.items(), _COLOURS.split(), strict=False):
            own = getattr(trial, name)
            sparse.plot(removed, own.sparsification, color=f"#{colour}", label=f"σ: {title}")
            reliable.plot(*zip(*own.reliability, strict=True), color=f"#{colour}", marker="o")
        ideal: dict[str, Any] = {"color": "#6c757d", "linestyle": ":", "label": "the error itself"}
        sparse.plot(removed, trial.best_sparsification, **ideal)
        sparse.set(title="Sparsification", xlabel="% of pixels removed, from the highest σ")
        sparse.set_ylabel("Mean error left, relative")
        reliable.axline((0, 0), slope=1, **ideal)
        reliable.set(title="Reliability", xlabel="σ, in ten equal shares of the pixels")
        reliable.set_ylabel("Root mean square error")
        return _svg(figure)


def _figure(rows: int, across: int, entries: int) -> tuple[Figure, GridSpec]:
    legend = _LEGEND_ROW_INCHES * -(-entries // _LEGEND_ACROSS) + 0.15
    width, height = _PANEL_INCHES[0] * _ACROSS, _PANEL_INCHES[1] * rows + legend
    figure = Figure((width, height))
    # Fixed margins: measuring the labels for a layout takes longer than drawing.
    grid = figure.add_gridspec(rows, across, left=0.06, right=0.975, hspace=0.55, wspace=0.22)
    grid.update(top=1 - (legend + 0.3) / height, bottom=0.5 / height)
    return figure, grid


def _svg(figure: Figure) -> bytes:
    """Add a legend of the first panel's lines, and draw."""
    figure.legend(
        handles=figure.axes[0].lines[:], loc="upper center", ncols=_LEGEND_ACROSS, frameon=False
    )
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def _panels(
    methods: Sequence[MethodScores], panels: Sequence[tuple[str, str]], *, by_kind: bool
) -> bytes:
    levels = (0, *LEVELS)
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure, grid = _figure(-(-len(panels) // _ACROSS), _ACROSS, len(methods))
        for index, (name, kind) in enumerate(panels):
            axes = figure.add_subplot(
                grid[index], sharey=figure.axes[0] if by_kind and index else None
            )
            perturbation, measure = PERTURBATIONS[kind], MEASURES[name]
            styles, dashes = (
                cycle(zip(_COLOURS.split(), _MARKERS, strict=True)),
                cycle([":", "--", "-."]),
            )
            for method in methods:
                values = [method.value(name, kind, level) for level in levels]
                (line,) = axes.plot(levels, values, label=method.title)  # type: ignore[arg-type]
                if method.trivial:
                    line.set(color="#6c757d", linestyle=next(dashes), linewidth=1.2, zorder=1)
                else:
                    colour, marker = next(styles)
                    line.set(color=f"#{colour}", marker=marker, markersize=4.5, linewidth=1.6)
                    if method.robustness(kind, "imitated"):
                        line.set(markerfacecolor="white")
            strengths = (0, *perturbation.strengths)
            axes.set_xticks(levels, [f"NL{level}: {strengths[level]:g}" for level in levels])
            axes.set_xlabel(perturbation.measure if by_kind else "Gaussian noise's deviation")
            axes.set_title(perturbation.title if by_kind else measure.title)
            if by_kind and index % _ACROSS == 0:
                axes.set_ylabel(measure.title + ("," + measure.unit if measure.unit else ""))
        return _svg(figure)
