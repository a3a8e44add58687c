"""`fairshot ratings`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from fairshot._cli import options, rating_options
from fairshot._cli.console import out, print_json


def ratings(
    file: rating_options.File,
    pool: Annotated[
        Path, Option("--out", metavar="FILE", help="Where to write. Its suffix sets the format.")
    ],
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Give this category's groups an equal say. Repeatable."),
    ] = None,
    view: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=GROUP", help="Count only this group's ratings. Repeatable."),
    ] = None,
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="LABEL",
            help="A label to write; a rating counts for the nearest. Repeatable. "
            "Default: those with a value, or the ratings as they are.",
        ),
    ] = None,
    label_values: rating_options.LabelValues = None,
    min_ratings: Annotated[
        int, Option(metavar="N", min=1, help="Leave out items with fewer ratings that count.")
    ] = 1,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy a column of the items. Repeatable.")
    ] = None,
    item: rating_options.Item = None,
    annotator: rating_options.Annotator = None,
    rating: rating_options.Rating = None,
    text_column: options.TextColumn = None,
    where: rating_options.Where = None,
    settings_of: rating_options.SettingsOf = None,
    config: options.ConfigFile = None,
    as_json: options.Json = False,
) -> None:
    """Build a pool or test file from ratings, with a column for how far people disagreed.

    Each item gets the label with the most weight. Without --by or --view, each rating weighs the
    same, so the largest group decides.

    \b
      fairshot ratings ratings.csv --by gender --out balanced.csv
      fairshot ratings ratings.csv --view country=India --out india.csv
    """
    from fairshot import _rating_settings
    from fairshot._configs import optional_config
    from fairshot._rating_pools import build_pool
    from fairshot_evaluator.positionality.pooling.pool_file import Recipe
    from fairshot_evaluator.positionality.pooling.terminal import render_pool
    from fairshot_evaluator.positionality.reading import scale
    from fairshot_evaluator.positionality.reading.layout import Layout

    rows = _rating_settings.conditions(where or (), flag="--where", example="task=toxicity")
    groups = _rating_settings.conditions(view or (), flag="--view", example="gender=woman")
    settings = optional_config(config, needed=settings_of is not None)
    written = build_pool(
        file,
        pool,
        layout=Layout(item=item, annotator=annotator, rating=rating, text=text_column, where=rows),
        recipe=Recipe(by=by or (), view=groups, keep=keep or (), min_ratings=min_ratings),
        labels=labels or (),
        values=scale.label_values(label_values or ()),
        notes=_rating_settings.task_notes(settings, settings_of),
    )
    if as_json:
        print_json(asdict(written))
    else:
        out.print(render_pool(written, pool, out.width))
