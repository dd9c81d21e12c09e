"""`report.html`: one file that needs no network and runs no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import jinja2
import numpy as np

from ugac.data.perturbations import LEVEL_NAMES, PAPER_NOISES, PERTURBATIONS
from ugac.evaluation.report import charts, tables
from ugac.evaluation.report.examples import BETA_RANGE, FULL_ERROR, SHOWN_LEVEL, Examples, Grid
from ugac.evaluation.report.verdict import Finding
from ugac.evaluation.scores import MEASURES, Damage, MethodScores
from ugac.evaluation.uncertainty import UncertaintyReport
from ugac.io.arrays import Pixels
from ugac.io.outputs import write_bytes
from ugac.io.pictures import encode_png
from ugac.io.sheet import displayed, heat

REPORT = "report.html"


@dataclass(frozen=True)
class Page:
    title: str
    facts: Mapping[str, str]  # what was scored, on what and when
    findings: Sequence[Finding]
    methods: Sequence[MethodScores]  # the trivial answers last
    examples: Examples
    notes: Sequence[str]
    extra_tables: Mapping[str, tables.Table] = field(default_factory=dict)
    uncertainty_report: UncertaintyReport | None = None
    worst: Grid | None = None

    @cached_property
    def damaged(self) -> list[MethodScores]:
        return [method for method in self.methods if method.kinds]

    @cached_property
    def kinds(self) -> list[str]:
        return self.damaged[0].kinds if self.damaged else []

    @cached_property
    def table_1(self) -> tables.Table:
        return tables.robustness(self.damaged, [k for k in self.kinds if k in PAPER_NOISES])

    @cached_property
    def figure_1(self) -> list[charts.Panel]:
        return charts.over_gaussian_noise(self.methods) if "gaussian" in self.kinds else []

    @cached_property
    def grids(self) -> dict[int, Grid | None]:
        """Return Figures 2 to 4."""
        examples, noise = self.examples, Damage("gaussian", SHOWN_LEVEL)
        return {
            2: examples.translations(),
            3: examples.translations(noise) if noise.kind in self.kinds else None,
            4: examples.maps(),
        }

    def write(self, folder: Path) -> None:
        methods, kinds, report = self.methods, self.kinds, self.uncertainty_report
        measure = methods[0].primary_measure or "change_ssim"
        sigma = report.uncertainty if report else None
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("ugac.evaluation.report", ""),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"png": _png, "svg": _svg}
        html = environment.get_template("page.html.jinja").render(
            page=self,
            scores=methods[0].runs[0],
            seeds=len(methods[0].runs),
            clean=tables.clean(methods),
            ranking=tables.ranking(methods),
            measure=MEASURES[measure].title,
            legend=charts.lines(methods),
            titles=[PERTURBATIONS[kind].title for kind in kinds],
            curves=charts.over_damage(methods, measure, kinds) if kinds else [],
            by_kind=[tables.robustness(self.damaged, [kind]) for kind in kinds],
            by_level=[tables.by_level(self.damaged, kind) for kind in kinds],
            all_damage=kinds and self.examples.under([Damage(k, SHOWN_LEVEL) for k in kinds]),
            sigma=sigma,
            sigma_tables=sigma and tables.sigma(sigma),
            sigma_charts=sigma and charts.of_sigma(sigma.levels[0]),
            flags=tables.flags(report.flagged) if report and report.flagged else None,
            shown_level=LEVEL_NAMES[SHOWN_LEVEL],
            colour_bar=heat(np.linspace(0, 1, 64)[None, :, None]),
            full_error=FULL_ERROR,
            beta_range=BETA_RANGE,
        )
        # A file name need not be valid Unicode.
        write_bytes(folder / REPORT, html.encode(errors="backslashreplace"))


def _png(picture: Pixels) -> str:
    return _data_url("png", encode_png(displayed(picture)))


def _svg(panel: charts.Panel) -> str:
    return _data_url("svg+xml", charts.svg([panel]))


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
