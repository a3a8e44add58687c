"""The exports of Label Studio, Prodigy, doccano and Hugging Face, as plain labelled tables.

Each is known by its columns, so it may come in any file format. A decoded table no longer has
those columns: written out, as by `split`, it reads back as it is.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from fairshot_core.errors import InputError
from fairshot_core.names import name_key
from fairshot_core.tables.table import (
    EMPTY_LIST,
    Row,
    RowNumbers,
    Table,
    cell_text,
    check_shape,
    column_key,
)

ACCEPT_MEANS = "accept means"
"""The column that keeps Prodigy's one label, where `accept` and `reject` are the classes."""

CellEncoder: TypeAlias = Callable[[str, Row], Mapping[int, str]]
"""Takes a decoded cell and its stored row, and returns the stored cells that say the same."""

_ANSWERS = {"accept", "reject", "ignore", ""}
_ANNOTATION_DETAILS = (
    *("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"),
    "was_cancelled",
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Export:
    """A decoded table, and the way back to the table that its file stores."""

    table: Table
    encoders: Sequence[CellEncoder]
    stored_rows: Sequence[Sequence[int]]
    """For each row, the positions of those that it was made from."""

    def encode(self, cells: Mapping[int, str], stored: Row) -> dict[int, str]:
        """Translate new cells of a decoded row into the cells to store."""
        encoded: dict[int, str] = {}
        for column, cell in cells.items():
            encoded |= self.encoders[column](cell, stored)
        return encoded


@dataclass(frozen=True, slots=True)
class _DecodedColumn:
    name: str
    cells: Sequence[str]
    encode: CellEncoder
    ballots: Sequence[Sequence[str]] = ()
    """As in `FileLayout`."""


def decode_export(table: Table, expected: Sequence[str]) -> Export | None:
    """Decode an annotation tool's export, or return None for an ordinary table.

    Where it is clear which columns they are, the text and the label get their standard names,
    unless their own are among the `expected`.
    """
    if not table.rows:
        return None
    wanted = {column_key(name) for name in expected}
    return (
        _label_studio_tasks(table, wanted)
        or _label_studio_annotations(table, wanted)
        or _prodigy(table, wanted)
        or _class_labels(table)
        or _label_lists(table)
    )


def class_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Read the names of each `ClassLabel` column from the metadata of an Arrow schema."""

    def find(feature: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        match feature:
            case {"_type": "ClassLabel", "names": list(names)}:
                yield ".".join(path).strip(), [cell_text(name) for name in names]
            case [inner] | {"_type": str(), "feature": inner}:  # A list of labels.
                yield from find(inner, path)
            case dict():
                for key, inner in feature.items():
                    yield from find(inner, (*path, key))

    match _parse_json((metadata or {}).get(b"huggingface", b"")):
        case {"info": {"features": features}}:
            return dict(find(features, ()))
    return {}


def _label_studio_tasks(table: Table, wanted: set[str]) -> Export | None:
    """Decode the full JSON export: a task's `data`, and its `annotations`' choices."""
    data = {name[5:]: at for at, name in enumerate(table.columns) if name.startswith("data.")}
    position = table.find("annotations") if data else None
    if position is None:
        return None
    tasks = [_parse_json(row[position] or "[]") for row in table.rows]
    if not all(isinstance(task, list) and all(map(_is_annotation, task)) for task in tasks):
        return None

    targets: dict[str, str] = {}
    ballots: list[dict[str, list[str]]] = []
    annotators = []
    for annotations in tasks:
        done = list(filter(_is_accepted, annotations))
        truths = [annotation for annotation in done if annotation.get("ground_truth")]
        ballots.append({})
        annotators.append(len(truths[-1:] or done))
        for annotation in truths[-1:] or done:
            for question, target, choices in _choices(annotation):
                targets.setdefault(question, target)
                ballots[-1].setdefault(question, []).append(join_labels(choices))
    check_shape(table.source, rows=len(tasks), columns=len(targets))

    def answers(question: str) -> _DecodedColumn:
        def encode(label: str, stored: Row) -> dict[int, str]:
            # Nobody's annotation is changed. A new one is marked as the ground truth.
            earlier = _parse_json(stored[position] or "[]")
            votes = ballots_by_cell.get(stored[position], {})
            chosen = {name: _majority(cells) for name, cells in votes.items()} | {question: label}
            result = [
                {"from_name": name, "to_name": targets[name], "type": "choices"}
                | {"value": {"choices": _split_labels(cell)}}
                for name, cell in chosen.items()
                if _split_labels(cell)
            ]
            return {position: cell_text([*earlier, {"result": result, "ground_truth": True}])}

        is_label = len(targets) == 1 and column_key(question) not in wanted
        votes = [ballot.get(question, []) for ballot in ballots]
        cells = _majorities(votes, table.place)
        # An annotator who ticks nothing leaves no result.
        every = [own + [""] * (n - len(own)) for own, n in zip(votes, annotators, strict=True)]
        return _DecodedColumn("label" if is_label else question, cells, encode, every)

    ballots_by_cell = dict(zip((row[position] for row in table.rows), ballots, strict=True))
    questions = [answers(question) for question in targets]
    # A `label` that came with the imported data must not pass for the annotators' answer.
    taken = {key for column in questions for key in (column_key(column.name), "label")}
    texts = [key for key in data if key in targets.values()] or [key for key in data if key != "id"]
    columns = []
    for key, at in data.items():
        if column_key(f"data.{key}") in wanted or column_key(key) in taken:
            key = f"data.{key}"
        elif texts == [key] and column_key(key) not in wanted and "text" not in data:
            key = "text"
        columns.append(_copy_column(table, at, key))
    others = [
        _copy_column(table, at)
        for at, name in enumerate(table.columns)
        if (name == "id" and "id" not in data) or name.startswith("meta.")
    ]
    return _build_export(table, [*others, *columns, *questions], questions=questions)


def _is_annotation(value: Any) -> bool:
    return isinstance(value, dict) and ("result" in value or "was_cancelled" in value)


def _is_accepted(annotation: Mapping[str, Any]) -> bool:
    """Return False if the annotator skipped the task, or a reviewer rejected the annotation."""
    match annotation:
        case {"last_action": "rejected"}:
            return False
        case {"reviews": [*_, {"accepted": False}]} if not annotation.get("last_action"):
            return False
    return not annotation.get("was_cancelled")


def _choices(annotation: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
    """Yield each question about the whole text, the name of its subject, and what was chosen."""
    results = annotation.get("result")
    for result in results if isinstance(results, list) else ():
        match result:
            case {"value": {"choices": list(choices), **region}} if "start" not in region:
                question = cell_text(result.get("from_name")) or "label"
                yield question, cell_text(result.get("to_name")), choices


def _label_studio_annotations(table: Table, wanted: set[str]) -> Export | None:
    """Decode the JSON-MIN and CSV exports, which have a row for each annotation."""
    positions = {column_key(name): at for at, name in enumerate(table.columns)}
    if not {"id", "annotator", "annotation_id"} <= positions.keys():
        return None
    if "annotator" in wanted:  # Whoever asks for the annotator wants a row for each.
        return None
    keys = [positions[name] for name in ("id", "text") if name in positions]
    tasks: dict[object, list[int]] = {}
    for index, row in enumerate(table.rows):
        key = tuple(row[at] for at in keys) if row[keys[0]] else index
        tasks.setdefault(key, []).append(index)
    members = list(tasks.values())
    cancelled = positions.get("was_cancelled")

    def answer(row: Row, name: str) -> str:
        # Several choices are an object, which CSV holds as text and JSON as a column of its own.
        cell = next(filter(None, (row[at] for at in places_of(name))), "")
        if cell.startswith('{"choices"') and isinstance(several := _parse_json(cell), dict):
            return join_labels(several["choices"]) if isinstance(several["choices"], list) else cell
        return cell

    @cache
    def places_of(name: str) -> list[int]:
        return [positions[own] for own in (name, f"{name}.choices") if own in positions]

    def merged(name: str) -> _DecodedColumn:
        def votes(task: list[int]) -> list[str]:
            rows = [table.rows[index] for index in task]
            done = [row for row in rows if cancelled is None or row[cancelled].lower() != "true"]
            given = ((row, answer(row, name)) for row in (rows if name in ("id", "text") else done))
            return [cell for row, cell in given if cell or row[positions["annotation_id"]]]

        ballots = [votes(task) for task in members]
        cells = _majorities(ballots, lambda at: table.place(members[at][0]))
        position = places_of(name)[0]
        shown = table.columns[position].removesuffix(".choices")
        return _DecodedColumn(shown, cells, lambda cell, _: {position: cell}, ballots)

    every = dict.fromkeys(name.removesuffix(".choices") for name in positions)
    names = [name for name in every if name not in _ANNOTATION_DETAILS]
    # JSON-MIN puts the answers between the id and the annotator. CSV sorts its columns.
    in_order = table.layout.format == "json" and positions["id"] < positions["annotator"]
    answers = names[names.index("id") + 1 :] if in_order else names
    free = [name for name in answers if name not in wanted | {"id", "text"}]
    is_sure = len(answers) == 1 or (len(names) == 3 and "text" in names)
    renamed = free if is_sure and "label" not in names else []
    columns = {
        name: replace(merged(name), name="label") if name in renamed else merged(name)
        for name in names
    }
    has_imported_label = in_order and "label" in names and "text" not in answers
    questions = [columns[name] for name in answers if has_imported_label]
    return _build_export(table, list(columns.values()), members, questions)


def _prodigy(table: Table, wanted: set[str]) -> Export | None:
    """Decode Prodigy's export, in which only an accepted row has its label.

    With a single label, `accept` and `reject` are the classes.
    """
    names = ("answer", "label", "accept", "options")
    answer, label, accept, options = (table.find(name) for name in names)
    is_signed = table.find("_input_hash") is not None
    is_bare = is_signed and table.find("spans") is None
    if answer is None or (label is None and accept is None and not is_bare):
        return None
    if not is_signed and table.layout.format in ("delimited", "workbook"):
        return None  # Prodigy writes no spreadsheets, so this `answer` is somebody's own.
    answers = [row[answer].strip().lower() for row in table.rows]
    if not any(answers) or not _ANSWERS.issuperset(answers):
        return None
    offered = set() if label is None else {row[label] for row in table.rows} - {""}
    are_classes = offered and _ANSWERS.issuperset(map(str.lower, offered))
    if not is_signed and (are_classes or table.find("prediction") is not None):
        return None  # These are a model's answers.
    is_choice = accept is not None and any(row[accept] for row in table.rows)
    is_binary = not is_choice and len(offered) < 2 and "reject" in answers
    usual_options = "" if options is None else max(row[options] for row in table.rows)

    @cache
    def option_names(cell: str) -> dict[int, str]:
        """What annotators saw, for the options whose ids are only numbers."""
        listed = _parse_json(cell)
        return {
            option["id"]: cell_text(option.get("text", option["id"]))
            for option in (listed if isinstance(listed, list) else ())
            if isinstance(option, dict) and isinstance(option.get("id"), int)
        }

    def options_of(row: Row) -> dict[int, str]:
        return option_names(("" if options is None else row[options]) or usual_options)

    def decode(row: Row, given: str) -> str:
        if is_binary:
            return given.replace("ignore", "")
        if given not in ("accept", ""):
            return ""
        if accept is not None and isinstance(chosen := _parse_json(row[accept]), list):
            named = options_of(row)
            return join_labels(
                [named.get(key, key) if isinstance(key, int) else key for key in chosen]
            )
        return "" if label is None else row[label]

    def encode(cell: str, stored: Row) -> dict[int, str]:
        if is_binary:
            return {answer: cell} | ({} if label is None else {label: min(offered, default="")})
        if is_choice and accept is not None:
            ids = {name: key for key, name in options_of(stored).items()}
            return {
                answer: "accept",
                accept: _list_cell([ids.get(name, name) for name in _split_labels(cell)]),
            }
        return {answer: "accept"} | ({} if label is None else {label: cell})

    used = (answer, label, accept, options)
    columns = [_copy_column(table, at) for at in range(len(table.columns)) if at not in used]
    name = next((own for own in ("accept", "answer") if own in wanted), "label")
    if name == "answer" and not is_binary:
        return None  # The answer itself is asked for.
    cells = list(map(decode, table.rows, answers))
    ballots = [
        [cell] * (bool(cell) or (is_choice and given == "accept"))
        for cell, given in zip(cells, answers, strict=True)
    ]
    columns.append(_DecodedColumn(name, cells, encode, ballots))
    if is_binary and label is not None:
        columns.append(_copy_column(table, label, ACCEPT_MEANS))
    return _build_export(table, columns)


def _class_labels(table: Table) -> Export | None:
    """Decode Hugging Face's labels, which are stored as numbers, with -1 for none."""

    def named(position: int, names: Sequence[str]) -> _DecodedColumn:
        stored = [row[position] for row in table.rows]
        is_list = any(cell.startswith("[") for cell in stored)
        meanings = {name: name for name in names} | {"": "", "-1": ""}
        meanings |= {str(code): name for code, name in enumerate(names)}

        @cache
        def decode(cell: str) -> str:
            listed = _parse_json(cell) if is_list else None
            codes = map(cell_text, listed) if isinstance(listed, list) else [cell]
            try:
                return join_labels([meanings[code] for code in codes if meanings[code]])
            except KeyError:
                raise InputError(
                    f"{table.place(stored.index(cell))}: {table.columns[position]!r} is "
                    f"{cell[:60]!r}, but the file names only the classes 0 to {len(names) - 1}. "
                    "Export it again."
                ) from None

        def encode(cell: str, _: Row) -> dict[int, str]:
            labels = _split_labels(cell) if is_list else [cell]
            codes = ", ".join(str(names.index(own)) if own in names else own for own in labels)
            return {position: f"[{codes}]" if is_list and cell else codes}

        return _DecodedColumn(table.columns[position], [decode(cell) for cell in stored], encode)

    coded = table.layout.class_names
    if not coded.keys() & set(table.columns):
        return None
    columns = [
        named(at, coded[name]) if name in coded else _copy_column(table, at)
        for at, name in enumerate(table.columns)
    ]
    return _build_export(table, columns)


def _label_lists(table: Table) -> Export | None:
    """Decode doccano's JSON, which has a list of labels even where there is only one."""
    position = next((at for at in map(table.find, ("label", "labels")) if at is not None), None)
    if position is None or table.layout.format not in ("json", "parquet"):
        return None
    if not all(row[position].startswith('["') for row in table.rows if row[position]):
        return None
    lists = {cell: _parse_json(cell) for cell in {row[position] for row in table.rows} if cell}
    if not lists or not all(isinstance(labels, list) for labels in lists.values()):
        return None
    cells = [join_labels(lists.get(row[position], [])) for row in table.rows]
    columns = [_copy_column(table, at) for at in range(len(table.columns))]
    columns[position] = _DecodedColumn(
        table.columns[position],
        cells,
        lambda cell, _: {position: cell and _list_cell(_split_labels(cell))},
    )
    return _build_export(table, columns)


def _copy_column(table: Table, position: int, name: str | None = None) -> _DecodedColumn:
    cells = [row[position] for row in table.rows]
    return _DecodedColumn(name or table.columns[position], cells, lambda cell, _: {position: cell})


def _build_export(
    table: Table,
    columns: Sequence[_DecodedColumn],
    members: Sequence[Sequence[int]] | None = None,
    questions: Sequence[_DecodedColumn] = (),
) -> Export:
    members = members or [(at,) for at in range(len(table.rows))]
    numbers, lines = table.row_numbers.numbers, table.row_numbers.lines
    row_numbers = RowNumbers(
        table.row_numbers.unit,
        [numbers[first] for first, *_ in members],
        lines and [lines[first] for first, *_ in members],
    )
    names = tuple(column.name for column in columns)
    contested = {table.columns[at] for at in table.contested}
    decoded = Table(
        table.source,
        names,
        list(zip(*(column.cells for column in columns), strict=True)),
        row_numbers,
        frozenset(at for at, name in enumerate(names) if name in contested),
    ).with_layout(
        questions=[column.name for column in questions],
        ballots={column.name: column.ballots for column in columns if column.ballots},
        empty_lists=table.layout.empty_lists,
    )
    return Export(decoded, [column.encode for column in columns], members)


def _majorities(votes: Sequence[Sequence[str]], place: Callable[[int], str]) -> list[str]:
    cells = [_majority(ballot) for ballot in votes]
    split = [at for at, ballot in enumerate(votes) if any(ballot) and not cells[at]]
    # Where several labels may be ticked, each gets a vote of its own when the labels are read.
    if split and not any(vote.startswith('["') for ballot in votes for vote in ballot):
        log.warning(
            f"On {len(split):,} of {len(votes):,} texts no answer has more than half of the "
            f"annotators, so these get none. The first is {place(split[0])}."
        )
    return cells


def _majority(votes: Sequence[str]) -> str:
    """Return the answer of more than half of those who gave one, or ""."""
    if len(votes) == 1:
        return votes[0]
    given = list(filter(None, votes))
    counts = Counter(map(name_key, given))
    return next((vote for vote in given if counts[name_key(vote)] > len(given) / 2), "")


def join_labels(labels: Sequence[Any]) -> str:
    """Write one label as it is, and several as a JSON list."""
    names = sorted({cell_text(label) for label in labels})
    return names[0] if len(names) == 1 else cell_text(names)


def _split_labels(cell: str) -> list[str]:
    """Undo `join_labels`."""
    listed = _parse_json(cell) if cell.startswith(('["', EMPTY_LIST)) else None
    return listed if isinstance(listed, list) else [cell] * bool(cell)


def _list_cell(items: list[Any]) -> str:
    return cell_text(items) or EMPTY_LIST


def _parse_json(cell: str | bytes) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return None
