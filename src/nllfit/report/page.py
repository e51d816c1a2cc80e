"""One self-contained HTML page: a model, its scores on some rows, and its figures."""

import base64
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from importlib import resources
from itertools import chain, islice
from typing import Any

import numpy as np

from nllfit.errors import InputError
from nllfit.fits.abilities import HasTerms
from nllfit.fits.applying import Opened
from nllfit.fits.record import Record
from nllfit.plumbing.writing import write_atomically
from nllfit.questions.groups import group_effects
from nllfit.questions.term_tests import term_tests
from nllfit.report import canvas, checks, curves, effects, experience, fields, notebook, summary
from nllfit.report.cases import Cases
from nllfit.report.display import as_html, html_table, html_text, printable
from nllfit.report.experience import Experience
from nllfit.report.grids import InputRanges
from nllfit.report.plots import BANDS
from nllfit.report.sandwich import misfit
from nllfit.report.verdict import Verdict

_SIZE, _DOTS_PER_INCH = (4.8, 3.4), 180
_SAMPLE_ROWS = 200_000
_FEWEST_FOR_BANDS = 100
_MEANINGS = {
    "nll": "minus the log of the density or probability that was given to y; lower is better",
    "crps": "the distance between the whole distribution and y, in the units of y; lower is better",
    "rmse": "the root mean squared error of the predicted mean",
    "coverage": "the share of rows inside their {level:g}% interval",
    "width": "the mean width of that interval",
    "log_loss": "minus the log of the chance that was given to the true class; lower is better",
    "brier": "the squared error of the chances; lower is better",
    "accuracy": "the share of rows whose likeliest class is the true one",
    "std_error": "the standard error of each mean: how well these rows pin it down, not how much they vary",
}


def write_page(verdict: Verdict, data: Opened, path: str | os.PathLike[str]) -> None:
    """The scores are of all the rows. If those are streamed, the figures show a sample of them."""
    record, (source, columns, weights) = verdict.record, data
    rows = source.sample(columns, _SAMPLE_ROWS / verdict.tally.given) if source.is_streamed(columns) else source
    cases = Cases.read(record, rows, weights)
    inputs = InputRanges(record, cases.frame)
    title = f"A model of {record.response.name}"
    sections = {
        "Estimates": notebook.estimates_html(record) + _term_tests(record),
        "Effects": _effects(record, inputs),
        f"Scores, {'in-sample' if verdict.is_in_sample else 'held-out'}": _scores(verdict, cases.frame.n_rows),
        "Actual against expected": _experience(cases, inputs),
        "Fit and checks": _gallery(_checks(cases, inputs)),
    }
    lines = [
        "<!doctype html>",
        '<html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(printable(title))}</title>",
        f"<style>\n{resources.files(__package__).joinpath('page.css').read_text('utf-8')}</style>",
        f"</head><body><h1>{html_text(title)}</h1>",
        notebook.facts_html(record),
        notebook.warnings_html([*record.warnings, *filter(None, [misfit(cases)])]),
        *(f"<h2>{heading}</h2>\n{body}" for heading, body in sections.items() if body),
        "</body></html>\n",
    ]
    with write_atomically(path) as file:
        file.write("\n".join(lines).encode())


def _term_tests(record: Record) -> str:
    if not isinstance(record.fit.predictor, HasTerms) or (table := term_tests(record)).empty:
        return ""
    table = table.drop(columns="residual_df") if np.isinf(table["residual_df"]).all() else table
    return f"<h3>Tests of whole terms</h3>\n{html_table(*summary.cells(table))}"


def _experience(cases: Cases, inputs: InputRanges) -> str:
    """For counts, chances and amounts that may be 0, whose means are what people price by."""
    if not (inputs.names and cases.family.support.closed and Experience.applies(cases)):
        return ""
    try:
        found = Experience.of(cases)
    except InputError as error:
        return as_html([str(error)])
    caption = "A steep rise sorts the rows well. Points outside their bars are bands that the model gets wrong."
    figures = [_figure(partial(experience.draw_lift, experience=found, bands=10), "Lift", caption)]
    for name in inputs.drawable[: effects.MOST_PANELS - 1]:
        draw = partial(experience.draw_actual_expected, experience=found, x=name, bands=10)
        figures.append(_figure(draw, f"By {name}"))
    return _gallery(iter(figures))


def _of_its_field(cases: Cases, inputs: InputRanges) -> Iterator[str]:
    if fields.is_of_counts(cases):
        caption = "A bar that ends below 0 is a count that is commoner than the model expects."
        yield _figure(partial(fields.draw_rootogram, cases=cases), "Rootogram", caption)
    if fields.is_of_lifetimes(cases):
        by = next(filter(inputs.is_factor, inputs.drawable), next(iter(inputs.drawable), None))
        caption = "If the model is right, each curve runs through its steps."
        yield _figure(partial(fields.draw_survival, cases=cases, by=by), "Survival", caption)
    if fields.is_of_extremes(cases):
        draw = partial(fields.draw_return_levels, cases=cases, per_year=1, level=0.95)
        yield _figure(draw, "Return levels", "Each row is taken as one year's.")


def _scores(verdict: Verdict, rows_shown: int) -> str:
    scores, level, remarks = verdict.scores, verdict.level, list(verdict.remarks())
    if rows_shown < verdict.tally.used:
        remarks.append(f"The figures show a sample of {rows_shown:,} rows.")
    meanings = (
        f"<li><b>{name}</b>: {_MEANINGS[name].format(level=100 * level)}.</li>" for name in (*scores.index, "std_error")
    )
    return f'{as_html(remarks)}\n<div class="pair">{as_html([scores])}<ul>{"".join(meanings)}</ul></div>'


def _checks(cases: Cases, inputs: InputRanges) -> Iterator[str]:
    fit = partial(curves.draw_fit, cases=cases, x=None, levels=BANDS)
    if cases.family.has_classes:
        if inputs.is_single:
            yield _figure(fit, "Fit", "The predicted chances, over the shares that were observed.")
        calibration = partial(checks.draw_calibration, cases=cases)
        yield _figure(calibration, "Calibration", "If the chances are right, the points follow the diagonal.")
    else:
        yield _figure(fit, "Fit", "The data, with the median and the intervals that the model predicts.")
        yield from _of_its_field(cases, inputs)
        yield from _residual_checks(cases.repeated(checks.MOST_RESIDUALS))
    history = cases.record.fit.history
    is_routine = cases.record.fit.status == "converged" and cases.record.fit.basis.counts_parameters
    if not is_routine and len(history) > 2 and max(history) - min(history) > 0.01:
        yield _figure(partial(checks.draw_history, record=cases.record), "History", "The loss during the fit.")


def _residual_checks(cases: Cases) -> Iterator[str]:
    try:
        residuals = cases.residuals()
    except InputError:  # The family has no CDF, which the place of the first figure has already said.
        return
    if (inputs := InputRanges(cases.record, cases.frame)).drawable:
        along = partial(checks.draw_residuals, residuals=residuals, grid=inputs.grid(inputs.drawable[0]))
        yield _figure(along, "Residuals", "A trend or a changing spread is a pattern that the model missed.")
        if len(residuals) >= _FEWEST_FOR_BANDS:
            name = inputs.drawable[0]
            worms = partial(checks.draw_worms, residuals=residuals, name=name, groups=inputs.groups(name, 4))
            yield _figure(worms, f"Worm plots by {name}", "A misfit in one band can hide in the worm of all the rows.")
    for draw, name, caption in (
        (checks.draw_qq, "QQ plot", "If the distributions are right, the points follow the line."),
        (checks.draw_worm, "Worm plot", "A slope is the wrong spread, a U the wrong skew, and an S the wrong tails."),
        (checks.draw_pit, "PIT", "Flat is right. A hump means predictions that are too wide, and a U too narrow."),
        (checks.draw_coverage, "Coverage", "Below the diagonal, intervals hold fewer rows than they claim."),
    ):
        yield _figure(partial(draw, residuals=residuals), name, caption)


def _effects(record: Record, inputs: InputRanges) -> str:
    found = list(islice(effects.find_effects(record, inputs), effects.MOST_PANELS + 1))
    figures = (
        _figure(
            partial(effects.draw_effect, record=record, inputs=inputs, effect=effect, level=0.95),
            effect.title,
        )
        for effect in found[: effects.MOST_PANELS]
    )
    more = [f"These are the first {effects.MOST_PANELS}. Draw any other with model.plot.effect."]
    groups = [
        _figure(partial(fields.draw_caterpillar, effects=each), fields.caterpillar_name(each))
        for each in islice(group_effects(record), effects.MOST_PANELS)
    ]
    if not found and not groups:
        return ""
    return _gallery(chain(figures, groups)) + as_html(more * (len(found) > effects.MOST_PANELS))


def _gallery(figures: Iterator[str]) -> str:
    return "\n".join(['<div class="figures">', *figures, "</div>"])


def _figure(draw: Callable[..., Any], name: str, caption: str = "") -> str:
    """Drawn without pyplot, so that no window opens and nothing is left behind."""
    figure, image = canvas.matplotlib("figure").Figure(_SIZE, layout="constrained"), io.BytesIO()
    try:
        draw(canvas.tidy(figure.add_subplot()))
    except InputError as error:
        return f"<p><b>{html_text(name)}</b> could not be drawn. {html_text(str(error))}</p>"
    figure.savefig(image, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return (
        f'<figure><img alt="{escape(printable(name))}" src="{source}">'
        f"<figcaption><b>{html_text(name)}.</b> {caption}</figcaption></figure>"
    )
