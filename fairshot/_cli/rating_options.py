"""Options that the commands which read ratings share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

File = Annotated[Path, Argument(metavar="FILE", help="A table with one row for each rating.")]
Item = Annotated[
    str | None,
    Option("--item", metavar="COLUMN", help="What was rated. Default: item, item_id or the text."),
]
Annotator = Annotated[
    str | None,
    Option("--annotator", metavar="COLUMN", help="Who rated it. Default: annotator or rater."),
]
Rating = Annotated[
    str | None, Option("--rating", metavar="COLUMN", help="A number or a word. Default: rating.")
]
Where = Annotated[
    list[str] | None,
    Option("--where", metavar="COLUMN=VALUE", help="Use only these rows. Repeatable."),
]
LabelValues = Annotated[
    list[str] | None,
    Option(
        "--label-value",
        metavar="LABEL=NUMBER",
        help="The number for a rating or label; with none, it is left out. Repeatable. "
        "Default: the task's label_values.",
    ),
]
SettingsOf = Annotated[
    str | None,
    Option(
        "--settings-of",
        metavar="TASK",
        help="Whose label_values and design_choices to use. Default: the task at hand.",
    ),
]
