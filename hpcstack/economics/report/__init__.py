"""Run records as one HTML page that needs nothing else."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

import jinja2

from hpcstack import __version__
from hpcstack.economics.figures import compact, duration, money
from hpcstack.economics.report import charts
from hpcstack.economics.report.spend import Months, Spend, spend_by, tabulate_months
from hpcstack.economics.report.study import Study, study_app
from hpcstack.runs.run import Run

MAX_APPS = 12
"""How many jobs get a model and charts: those with the most runs. The spend counts all."""
GENERATOR_TAG = '<meta name="generator" content="hpcstack'
"""What tells an earlier report from a file that must not be overwritten."""


def study_apps(runs: Sequence[Run]) -> list[Study]:
    good: dict[str, list[Run]] = {}
    for run in runs:
        if run.undisturbed:
            good.setdefault(run.app, []).append(run)
    most = sorted(good, key=lambda app: -len(good[app]))[:MAX_APPS]
    return [study_app(good[app]) for app in sorted(most)]


def summarize(runs: Sequence[Run], studied: Sequence[Study]) -> dict[str, Any]:
    """The page's main figures, for scripts."""
    figures = ("mean_error", "median_error", "coverage")
    return {
        "spend_by_job": list(map(asdict, spend_by(runs, "app"))),
        "spend_by_user": list(map(asdict, spend_by(runs, "user"))),
        "spend_by_project": list(map(asdict, spend_by(runs, "project"))),
        "held_out": {
            one.app: one.held_out and {name: getattr(one.held_out, name) for name in figures}
            for one in studied
        },
        "backtest": {one.app: one.backtest and one.backtest.as_json() for one in studied},
    }


def render_page(
    runs: Sequence[Run], studied: Sequence[Study], today: date, months: Months | None = None
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "money": money,
        "compact": compact,
        "percent": lambda share: f"{share:.{1 if 0 < share < 0.1 else 0}%}",
        "number": lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3g}",
    }
    return environment.get_template("page.html").render(
        total=Spend.of(None, runs),
        by_job=spend_by(runs, "app"),
        by_user=spend_by(runs, "user"),
        by_project=spend_by(runs, "project") if any(run.project for run in runs) else [],
        by_month={by: tabulate_months(rows) for by, rows in (months or {}).items()},
        days=sorted({run.when.date() for run in runs if run.when}),
        studies=studied,
        charts=charts,
        today=today,
        version=__version__,
    )
