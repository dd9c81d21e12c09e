"""`report.html`: one file that needs no network and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import jinja2
import numpy as np

from ugac.data.perturbations import PAPER_NOISES, PERTURBATIONS
from ugac.evaluation.report import charts, tables
from ugac.evaluation.report.examples import BETA_RANGE, FULL_ERROR, SHOWN_LEVEL, Examples, Grid
from ugac.evaluation.report.verdict import Finding
from ugac.evaluation.scores import MEASURES, MethodScores
from ugac.evaluation.uncertainty import UncertaintyReport
from ugac.io.arrays import Pixels
from ugac.io.outputs import write_bytes
from ugac.io.pictures import encode_png
from ugac.io.sheet import displayed, heat

REPORT = "report.html"
_KINDS_IN_A_TABLE = 3


@dataclass(frozen=True)
class Page:
    title: str
    summary: str
    findings: Sequence[Finding]
    methods: Sequence[MethodScores]  # the trivial answers last
    examples: Examples
    notes: Sequence[str]
    extra_tables: Mapping[str, tables.Table] = field(default_factory=dict)
    uncertainty_report: UncertaintyReport | None = None

    @cached_property
    def table_1(self) -> tables.Table:
        return tables.robustness(self.methods, PAPER_NOISES)

    @cached_property
    def figure_1(self) -> bytes:
        return charts.over_gaussian_noise(self.methods)

    @cached_property
    def grids(self) -> dict[int, Grid | None]:
        """Return Figures 2 to 4."""
        examples = self.examples
        return {
            2: examples.translations(0),
            3: examples.translations(SHOWN_LEVEL),
            4: examples.maps(),
        }

    def write(self, folder: Path) -> None:
        methods, first = self.methods, self.methods[0].runs[0]
        others = [kind for kind in first.robustness if kind not in PAPER_NOISES]
        measure = first.primary_measure or "change_ssim"
        sigma = self.uncertainty_report.uncertainty if self.uncertainty_report else None
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("ugac.evaluation.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"png": _png, "svg": lambda svg: _data_url("svg+xml", svg)}
        html = environment.get_template("page.html.jinja").render(
            page=self,
            scores=first,
            seeds=len(methods[0].runs),
            clean=tables.clean(methods),
            measure=MEASURES[measure].title,
            curves=charts.over_all_damage(methods, measure),
            other_damage=[
                tables.robustness(methods, others[start : start + _KINDS_IN_A_TABLE])
                for start in range(0, len(others), _KINDS_IN_A_TABLE)
            ],
            levels={PERTURBATIONS[k].title: tables.by_level(methods, k) for k in first.robustness},
            sigma=sigma,
            sigma_table=sigma and tables.sigma(sigma),
            sigma_chart=sigma and charts.of_sigma(sigma.levels[0]),
            flags=tables.flags(self.uncertainty_report.flagged)
            if self.uncertainty_report and self.uncertainty_report.flagged
            else None,
            shown_level=SHOWN_LEVEL,
            colour_bar=heat(np.linspace(0, 1, 64)[None, :, None]),
            full_error=FULL_ERROR,
            beta_range=BETA_RANGE,
        )
        # A file name need not be valid Unicode.
        write_bytes(folder / REPORT, html.encode(errors="backslashreplace"))


def _png(picture: Pixels) -> str:
    return _data_url("png", encode_png(displayed(picture)))


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
