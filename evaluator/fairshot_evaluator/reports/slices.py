"""The report on a search for slices, which a report without groups has in brief."""

from collections.abc import Iterator
from typing import Any

from fairshot_core.headline import Headline, of_100, texts_of
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Document,
    Fold,
    Heading,
    InTerminal,
    Notes,
    Paragraph,
    Quote,
    ReportSection,
    TableCell,
    TerminalOnly,
)
from fairshot_evaluator.reports.text import (
    counted,
    excerpt,
    listed,
    name,
    p_value,
    quoted,
    quoted_labels,
)
from fairshot_evaluator.runs.results import JSON_SCHEMA, Row, Run
from fairshot_evaluator.slices.records import FOLLOWS_ERRORS, LEAST_TEXTS, Slice, SliceSearch

_EXAMPLES, _EXAMPLES_IN_TERMINAL, _EXAMPLE_LENGTH = 8, 3, 240
_WORDS_IN_A_NAME = 3
_MISTAKES_READ = 500
_VERY_SURE = 0.001
_HARDLY_EVER = 0.05
_MOST_COLUMNS_NAMED = 20
_NO_PROOF = "Finding no slice does not show that everyone is served evenly"
_WHAT_A_SLICE_IS = (
    "A slice is a set of texts that have something in common, and that the classifier gets wrong "
    "more often than other texts with the same labels. It says nothing of who wrote them: Fairshot "
    "never infers race, gender or the like."
)
_METHOD = (
    "The rows were halved at random, with the copies and near copies of a text kept together. "
    "Slices were found on one half, and the best few were tested on the other, where each text "
    "counts once. If mistakes fell at random within each label, at most 1 search in 20 would "
    "confirm any slice. The other figures count every row of both halves, so they overstate a gap "
    "a little."
)
_HOW_MADE = {
    "column": "They share a value, or a range of values, in a column of the file.",
    "derived": "That was worked out from the texts, and is no demographic.",
    "word": "They all have that word.",
    "cluster": "They form a cluster of similar texts.",
    "pattern": "They resemble other texts that the classifier gets wrong.",
    "lookalike": (
        "They are worded like texts with other labels. Any classifier finds such texts harder, and "
        "some may be labelled wrongly. It is unfair where that wording is simply how some people "
        "write."
    ),
}


def slices_report(run: Run) -> Document:
    """Build the report on a run that has been searched."""
    search = _search_of(run)
    parts = [name(run.source), counted(len(run.rows), "row"), name(run.settings.get("model") or "")]
    return Document(
        title="Fairshot slices",
        subtitle=" · ".join(filter(None, parts)),
        headline=slices_headline(run),
        opening=[InTerminal(list(_overview(search)))],
        notes=[*_left_out(search), *_columns_set_aside(search)],
        sections=[
            *(
                ReportSection(_title(number, found), list(_details(run, number, found)))
                for number, found in enumerate(search.confirmed, 1)
            ),
            ReportSection("What was searched, and how", list(_method(search))),
        ],
    )


def slices_in_brief(run: Run, *, named: bool) -> list[ReportSection]:
    """Build an evaluation's section, if it was searched. No text is printed into a CI job's log."""
    title = "Who is served worse, without groups" + f", in {quoted(run.name)}" * named
    if (search := run.slices) is None:
        return []
    more = (
        "This was a quick search. “fairshot slices” searches by meaning too, and prints examples."
    )
    notes = Notes([more, *_left_out(search)])
    if not search.confirmed:
        said = Paragraph(" ".join(_nothing_found(search)[:2]))
        return [ReportSection(title, [said] if search.too_small else [InTerminal([said, notes])])]
    details = (
        Fold(_title(number, found), list(_details(run, number, found, in_terminal=False)))
        for number, found in enumerate(search.confirmed, 1)
    )
    overview = InTerminal([*_overview(search), notes])
    method = [*_method(search), Notes(list(_columns_set_aside(search)))]
    return [ReportSection(title, [overview, *details, Fold("What was searched, and how", method)])]


def slices_headline(run: Run) -> Headline:
    """Say which slice is served worst, or that none was confirmed."""
    search = _search_of(run)
    if not search.confirmed:
        return _nothing_found(search)
    worst, *others = search.confirmed
    also = f", as did {counted(len(others), 'other slice')}" * bool(others)
    very = "very " * (worst.p_value < _VERY_SURE and not search.templated)
    caveat = "it does not show who wrote them"
    if search.templated:
        caveat = "many texts are alike, as if from a template, so it is less sure than it seems"
    elif worst.kind == "lookalike":
        caveat = "they are worded like texts with other labels, which any classifier finds harder"
    return Headline(
        _finding(run, worst),
        f"That is {very}unlikely to be chance: it was found on half of {search.texts:,} texts and "
        f"held up on the other half{also}, though {caveat}.",
        _next_step(run, worst),
    )


def slices_as_json(run: Run) -> dict[str, Any]:
    """Return what `slices --json` prints."""
    return {
        "schema": JSON_SCHEMA,
        "slices": [
            {
                "name": _name(found),
                "kind": found.kind,
                "n": len(found.rows),
                "accuracy": found.accuracy,
                "rest_accuracy": found.rest_accuracy,
                "p_value": found.p_value,
                "confirmed": found.confirmed,
                "ids": [run.rows[row].id for row in found.rows],
            }
            for found in _search_of(run).slices
        ],
    }


def _search_of(run: Run) -> SliceSearch:
    assert run.slices is not None, "the run has been searched"
    return run.slices


def _nothing_found(search: SliceSearch) -> Headline:
    if search.too_small:
        return Headline(
            f"No search for slices was made, since it needs {LEAST_TEXTS} different texts with an "
            f"answer, and here {'is' if search.texts == 1 else 'are'} {search.texts}.",
            f"{_NO_PROOF}.",
            f"{'Retry the failed calls' if search.failed else 'Label a few hundred texts'}, and "
            "search again.",
        )
    why = "a small one, or one that neither the words nor the columns give away, would be missed"
    step = "Label more texts and search again, or record each text’s group and measure by that."
    if not search.errors:
        why = "other texts may fare worse than these"
    elif search.errors == search.rows:
        why = "where all are wrong, none can stand out"
        step = "Check that the predictions are there, and are spelled as the labels are."
    elif suspects := search.set_aside.get(FOLLOWS_ERRORS):
        why = f"the column {quoted(suspects[0])} all but says which are wrong, and was not searched"
        step = (
            "If that column was not made from the outcome, search it with "
            "`fairshot slices --column NAME`."
        )
    return Headline(
        f"No slice of these {search.texts:,} texts was confirmed to be served worse: overall, "
        f"{of_100(search.errors / search.rows)} of 100 are wrong.",
        f"{_NO_PROOF}: {why}.",
        step,
    )


def _name(found: Slice) -> str:
    if found.trait:
        what = f"{found.trait.attribute} = {found.trait.value or '(empty)'}"
    else:
        what = ", ".join(found.words[:_WORDS_IN_A_NAME]) or _unnamed(found)
    if found.label is None:
        return what
    return f"{what} ({'without' if found.absent else 'labelled'} {found.label})"


def _title(number: int, found: Slice) -> str:
    return f"{number}. {_capitalised(_subject(found))}"


def _subject(found: Slice) -> str:
    """Say which texts these are, as in: texts in “Yoruba” labelled “travel”."""
    if found.trait and found.kind != "word":
        attribute, value, is_range = found.trait
        texts = texts_of(attribute, value) if value else f"texts with no {quoted(attribute)}"
        if is_range and found.kind == "derived":
            texts = f"texts of {value}"
        return f"{texts}{' and' * bool(found.label and ' with ' in texts)}{_scope(found)}"
    if found.trait:
        return f"texts{_scope(found)} that have the word {quoted(found.trait.value)}"
    if words := [quoted(word) for word in found.words[:_WORDS_IN_A_NAME]]:
        return f"texts{_scope(found)} that use words such as {listed(words)}"
    return f"{_unnamed(found)}{_scope(found)}"


def _unnamed(found: Slice) -> str:
    """Name a slice that has no typical word."""
    return "texts of unusual wording" if found.kind == "lookalike" else "similar texts"


def _scope(found: Slice) -> str:
    if found.label is None:
        return ""
    return f" {'not labelled' if found.absent else 'labelled'} {quoted(found.label)}"


def _finding(run: Run, found: Slice) -> str:
    if found.absent:
        mistake = "are flagged with it"
    elif run.figures.multi_label and found.label is None:
        mistake = "have a label missing or one too many"
    elif found.taken_for and not run.figures.multi_label:
        mistake = f"are taken for {quoted(found.taken_for)}"
    else:
        mistake = "miss their right label" if found.label is None else "miss that label"
    # Not every text with a slice's typical words is in it.
    who = _capitalised(_subject(found)) if found.trait else f"{len(found.rows):,} {_subject(found)}"
    return (
        f"{who} are served worse: of 100, {of_100(1 - found.accuracy)} {mistake}, against "
        f"{of_100(1 - found.rest_accuracy)} of 100 other "
        f"texts{_scope(found) or ' with the same labels'}."
    )


def _next_step(run: Run, found: Slice) -> str:
    sample = found.mistakes[:: 1 + len(found.mistakes) // _MISTAKES_READ]
    if 2 * sum(run.rows[row].prediction is None for row in sample) > len(sample):
        cure = "run `fairshot tune`, whose rule fills them in" if run.task else "find out why"
        return f"Most of these mistakes are answers that name no label, so {cure}."
    if found.kind == "column" and found.trait and found.accuracy < _HARDLY_EVER:
        return (
            f"Check that {quoted(found.trait.attribute)} is not filled in from the outcome, and "
            "then read the examples to see why nearly all of these go wrong."
        )
    remedy = "add labelled texts like them to what the classifier learns from"
    if run.task:
        remedy = "add labelled texts like them to the pool with `fairshot pool add`"
    group = found.trait if found.trait and found.trait.value and not found.trait.is_range else None
    if group and found.kind == "derived":
        watch = f"watch the gap with `--derive {group.attribute}`"
    elif group and found.kind == "column":
        watch = f"watch the gap by making {quoted(group.attribute)} a group column"
    else:
        return (
            "Read the examples to see whose texts these are and whether their labels are right, "
            f"then {remedy}, and measure again on other texts."
        )
    return f"{_capitalised(remedy)}, and {watch}."


def _overview(search: SliceSearch) -> Iterator[Block]:
    if search.confirmed:
        yield Paragraph(_WHAT_A_SLICE_IS)
        yield _table("Confirmed slices, worst first", search.confirmed)


def _table(title: str, slices: list[Slice]) -> DataTable:
    rows = [
        [
            TableCell(_title(number, found)),
            TableCell(f"{len(found.rows):,}"),
            *(TableCell(of_100(1 - own)) for own in (found.accuracy, found.rest_accuracy)),
        ]
        for number, found in enumerate(slices, 1)
    ]
    columns = ["Slice", "Rows", "Wrong, of 100", "Among the others"]
    return DataTable(title, columns, rows, "The others have the slice’s mix of labels.", cards=True)


def _details(run: Run, number: int, found: Slice, *, in_terminal: bool = True) -> Iterator[Block]:
    held = found.confirming
    words = f" Typical words: {', '.join(map(quoted, found.words))}." * bool(found.words)
    about: list[Block] = [
        Paragraph(f"{_HOW_MADE[found.kind]}{words}"),
        Paragraph(
            f"In the confirming half, {held.errors:,} of its {held.rows:,} texts were wrong, where "
            f"the others would have {held.expected:,.0f} ({p_value(found.p_value)})."
        ),
    ]
    examples = [_example(run.rows[row]) for row in found.mistakes[:_EXAMPLES]]
    step = Paragraph(f"Next: {_next_step(run, found)}".replace("`", ""))
    if in_terminal:
        shown = examples[:_EXAMPLES_IN_TERMINAL]
        yield TerminalOnly([Heading(_title(number, found)), *about, *shown, *[step] * (number > 1)])
    yield from (Paragraph(_finding(run, found)), *about, step)
    if number == 1:
        yield Paragraph(
            "The HTML report quotes texts from your data, which may be offensive or private: share "
            "that file as you would share the data."
        )
    yield Fold(f"{len(examples)} of its mistakes, the most typical first", examples)


def _example(row: Row) -> Quote:
    said = "no answer that names a label"
    if row.prediction is not None:
        said = f"predicted {quoted_labels(row.prediction)}"
    text = excerpt(" ".join(row.text.split()), _EXAMPLE_LENGTH) if row.text else None
    return Quote(f"Row {name(row.id)}: labelled {quoted_labels(row.label)}, {said}", text)


def _method(search: SliceSearch) -> Iterator[Block]:
    if search.too_small or not search.errors:
        return
    alike_in = "meaning" if search.embedded else "words"
    columns = listed(list(map(quoted, search.columns)), most=_MOST_COLUMNS_NAMED)
    used = f" Of the file’s columns, it used {columns}." * bool(columns)
    yield Paragraph(
        f"The search tried clusters of texts that are alike in {alike_in}, single words, wording "
        "that goes with mistakes or with other labels, and the texts’ language, script and "
        f"length.{used} Of the {counted(search.rows, 'row')}, {search.texts:,} are different texts."
    )
    yield Paragraph(_METHOD)
    if search.confirmed:
        yield Paragraph("Other texts may be served worse too: a search cannot show evenness.")
    if others := [found for found in search.slices if not found.confirmed]:
        title = "Not confirmed: these looked worse on one half, and may be chance"
        yield Fold("What was not confirmed", [_table(title, others)])


def _left_out(search: SliceSearch) -> Iterator[str]:
    if search.failed:
        yield f"The search left out {counted(search.failed, 'row')} whose call failed."
    if search.unsampled:
        all_rows = search.rows + search.unsampled
        yield f"A random sample of {search.rows:,} of the {all_rows:,} rows was searched."


def _columns_set_aside(search: SliceSearch) -> Iterator[str]:
    reasons = [
        f"{listed(list(map(quoted, columns)), most=_MOST_COLUMNS_NAMED)} ({reason})"
        for reason, columns in search.set_aside.items()
    ]
    if reasons:
        remedy = "“fairshot slices --column NAME” searches one after all."
        yield f"Columns that were not searched: {'; '.join(reasons)}. {remedy}"


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
