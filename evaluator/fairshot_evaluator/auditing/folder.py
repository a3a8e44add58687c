"""The folder that an audit is saved to. No file in it holds a text that was classified."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.storage import replacing
from fairshot_core.tables import check_writable, write_table
from fairshot_evaluator.auditing.json_form import as_json
from fairshot_evaluator.auditing.outline import outline
from fairshot_evaluator.auditing.results import Audit
from fairshot_evaluator.report.spreadsheet import COLUMNS, spreadsheet_rows
from fairshot_evaluator.reports import write_page
from fairshot_evaluator.runs.results import JSON_SCHEMA

_RECORD = "audit.json"
_OTHER_FILES = ("report.html", "report.md", "report.csv", "selection.csv")
_SELECTION_COLUMNS = (
    *("run", "attribute", "label", "group", "predictions", "no_label", "small", "selected"),
    *("selection_rate", "selection_rate_low", "selection_rate_high"),
    *("impact_ratio", "impact_ratio_low", "impact_ratio_high"),
)


def check_folder(folder: Path) -> None:
    """Raise now what would stop `save_audit` later. Only an unedited audit is replaced."""
    check_writable(folder / _RECORD)
    record = read_record(folder)
    if record is None:
        for path in (folder / name for name in (_RECORD, *_OTHER_FILES)):
            if path.exists():
                raise InputError(f"The audit would replace {path}. Give --out another folder.")
    elif record["schema"] > JSON_SCHEMA:
        raise InputError(
            f"{folder} holds an audit by a later release. Upgrade Fairshot, or give --out another "
            "folder."
        )
    outputs.check_unedited((folder / name for name in _OTHER_FILES), _checksums(folder))


def save_audit(audit: Audit, folder: Path) -> Path:
    """Write each file whole or not at all, and return the path of the HTML."""
    check_folder(folder)
    html, markdown, figures, selection = files = [folder / name for name in _OTHER_FILES]
    outputs.make_room(files, _checksums(folder))
    record = as_json(audit)
    _write_record(folder, record)  # First, so that after a crash the folder is still an audit's.
    write_page(outline(audit), html=html, markdown=markdown)
    judged = [part.run for part in audit.parts if part.run.figures.n]
    write_table(figures, COLUMNS, spreadsheet_rows(judged))
    rows = (["" if it is None else str(it) for it in row] for row in _selection_rows(audit))
    write_table(selection, _SELECTION_COLUMNS, rows)
    _write_record(folder, record | {"checksums": outputs.checksums(files)})
    return html


def read_record(folder: Path) -> dict[str, Any] | None:
    """The folder's `audit.json`. None if there is none, or if it is another program's."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("schema"), int) else None


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    with replacing(folder / _RECORD) as scratch:
        text = json.dumps(record, indent=2, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8", newline="\n")


def _checksums(folder: Path) -> dict[str, str]:
    recorded = (read_record(folder) or {}).get("checksums")
    return recorded if isinstance(recorded, dict) else {}


def _selection_rows(audit: Audit) -> Iterator[Sequence[object]]:
    """A row with no group counts the predictions whose group is unknown."""
    for part in audit.parts:
        for attribute, selection in part.selection.items():
            for label, categories in selection.labels.items():
                where = [part.run.name, attribute, label]
                for each in categories:
                    category = each.category
                    yield [
                        *where,
                        *(category.group, category.rows, category.no_label),
                        *(str(category.small).lower(), each.selected, each.rate, *each.rate_ci),
                        *(each.impact_ratio, *(each.impact_ratio_bounds or (None, None))),
                    ]
                unknown = [*where, None, selection.unknown]
                yield unknown + [None] * (len(_SELECTION_COLUMNS) - len(unknown))
