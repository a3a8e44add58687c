"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from fairshot_core.config import Columns

Task = Annotated[str, Argument(metavar="TASK", help="A task named in fairshot.toml.")]
ConfigFile = Annotated[
    Path | None,
    Option("--config", help="The configuration. Default: FAIRSHOT_CONFIG, or ./fairshot.toml."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for programs.")]
TextColumn = Annotated[str | None, Option("--text-column", help="The column with the text.")]
LabelColumn = Annotated[str | None, Option("--label-column", help="The column with the label.")]
GroupColumns = Annotated[
    list[str] | None, Option("--group-column", help="A column with a group. Repeat for several.")
]


def chosen_columns(
    text: str | None, label: str | None, groups: list[str] | None, base: "Columns | None" = None
) -> "Columns":
    """`base`, with the columns that were named on the command line in place of its own."""
    from fairshot_core.config import Columns

    named = {"text": text, "label": label, "group": tuple(groups or ())}
    return (base or Columns()).model_copy(update={role: it for role, it in named.items() if it})
