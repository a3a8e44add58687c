"""The folder that an audit is saved to, and its JSON. No file holds a text that was classified."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fairshot_core import outputs
from fairshot_core.errors import InputError
from fairshot_core.stats import figures_as_json
from fairshot_core.stats.selection import Selection, SelectionRate
from fairshot_core.storage import atomic_write
from fairshot_core.tables import check_writable, write_table
from fairshot_evaluator.audit.measurement import Audit, AuditPart
from fairshot_evaluator.audit.report import audit_report
from fairshot_evaluator.audit.traffic import FeedbackCoverage, Origins
from fairshot_evaluator.reports import write_pages
from fairshot_evaluator.reports.spreadsheet import write_spreadsheet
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
    outputs.prepare_to_replace(files, _checksums(folder))
    record = audit_as_json(audit)
    _write_record(folder, record)  # First, so that after a crash the folder is still an audit's.
    write_pages(audit_report(audit), html=html, markdown=markdown)
    judged = [part.run for part in audit.parts if part.run.figures.n]
    write_spreadsheet(figures, judged)
    rows = (["" if cell is None else str(cell) for cell in row] for row in _selection_rows(audit))
    write_table(selection, _SELECTION_COLUMNS, rows)
    _write_record(folder, record | {"checksums": outputs.checksums(files)})
    return html


def read_record(folder: Path) -> dict[str, Any] | None:
    """Read the folder's `audit.json`. Returns None if there is none, or it is another program's."""
    try:
        record = json.loads((folder / _RECORD).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and isinstance(record.get("schema"), int) else None


def audit_as_json(audit: Audit) -> dict[str, Any]:
    """Return what `--json` prints: `runs` as for an evaluation, each with more keys."""
    scope = audit.scope
    counted = "representative" if scope.representative else "all"
    return {
        "schema": JSON_SCHEMA,
        "release": version("fairshot"),
        "task": scope.task,
        "since": scope.period.since.isoformat(),
        "until": scope.period.until.isoformat(),
        "count_feedback": "sampled" if scope.sampled_only else counted,
        "favourable": list(scope.favourable),
        "exclude_small": scope.exclude_small,
        **asdict(scope.scoring),
        "setup_names": {setup: scope.setup_name(setup) for setup in audit.whole.setups},
        "runs": list(map(_part_as_json, audit.parts)),
    }


def _part_as_json(part: AuditPart) -> dict[str, Any]:
    alone = part.origins.from_pool.value
    return {
        "name": part.run.name,
        **figures_as_json(part.run.figures),
        "backend_share": None if alone is None else 1 - alone,
        "traffic": {
            "predictions": part.predictions,
            "distinct_texts": part.distinct_texts,
            "errors": part.errors,
            "unparsed": part.unparsed,
            "filtered": part.filtered,
            "skipped": part.skipped,
            **{key: share.count for key, share in part.origins.as_dict().items()},
            "setups": list(part.setups),
            "strategies": list(part.strategies),
            "backends": list(part.backends),
            "first": part.first and part.first.isoformat(),
            "last": part.last and part.last.isoformat(),
        },
        "selection": {
            name: _selection_as_json(selection) for name, selection in part.selection.items()
        },
        "origins": {
            attribute: {group: _origins_as_json(origins) for group, origins in groups.items()}
            for attribute, groups in part.origins_by_group.items()
        },
        "coverage": _coverage_as_json(part.coverage),
        "basis": part.bases,
    }


def _origins_as_json(origins: Origins) -> dict[str, Any]:
    found: dict[str, Any] = {"predictions": origins.unsure.rows}
    for key, share in origins.as_dict().items():
        found |= {key: share.count, f"{key}_share_ci": share.interval and list(share.interval)}
    return found


def _selection_as_json(selection: Selection) -> dict[str, Any]:
    return {
        "unknown": selection.unknown,
        "labels": {
            label: {rate.category.group: _rate_as_json(rate) for rate in categories}
            for label, categories in selection.labels.items()
        },
    }


def _rate_as_json(rate: SelectionRate) -> dict[str, Any]:
    return {
        "predictions": rate.category.rows,
        "selected": rate.selected,
        "selection_rate": rate.rate,
        "selection_rate_ci": list(rate.rate_ci),
        "impact_ratio": rate.impact_ratio,
        "impact_ratio_bounds": rate.impact_ratio_bounds and list(rate.impact_ratio_bounds),
        "no_label": rate.category.no_label,
        "unanswered": rate.category.unanswered,
        "effective_rows": rate.category.effective_rows,
        "small": rate.category.small,
    }


def _coverage_as_json(coverage: FeedbackCoverage) -> dict[str, Any]:
    return {
        **asdict(coverage.total),
        "by_group": [
            {"attribute": attribute, "group": group, **asdict(covered)}
            for attribute, groups in coverage.by_group.items()
            for group, covered in groups.items()
        ],
        "by_prediction": [
            {"prediction": label, **asdict(covered)}
            for label, covered in coverage.by_prediction.items()
        ],
    }


def _write_record(folder: Path, record: dict[str, Any]) -> None:
    with atomic_write(folder / _RECORD) as scratch:
        text = json.dumps(record, indent=2, allow_nan=False)
        scratch.write_text(text + "\n", encoding="utf-8", newline="\n")


def _checksums(folder: Path) -> dict[str, str]:
    recorded = (read_record(folder) or {}).get("checksums")
    return recorded if isinstance(recorded, dict) else {}


def _selection_rows(audit: Audit) -> Iterator[Sequence[object]]:
    """Yield the rows of `selection.csv`. One with no group counts those whose group is unknown."""
    for part in audit.parts:
        for attribute, selection in part.selection.items():
            for label, categories in selection.labels.items():
                where = [part.run.name, attribute, label]
                for rate in categories:
                    category = rate.category
                    yield [
                        *where,
                        *(category.group, category.rows, category.no_label),
                        *(str(category.small).lower(), rate.selected, rate.rate, *rate.rate_ci),
                        *(rate.impact_ratio, *(rate.impact_ratio_bounds or (None, None))),
                    ]
                unknown = [*where, None, selection.unknown]
                yield unknown + [None] * (len(_SELECTION_COLUMNS) - len(unknown))
