"""The result of `fairshot swap`: as a document, as JSON, and as files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fairshot_core import outputs
from fairshot_core.headline import Headline, of_100
from fairshot_core.label_sets import SEPARATOR
from fairshot_evaluator.replay.client import SetupInfo
from fairshot_evaluator.reports import write_pages
from fairshot_evaluator.reports.document import (
    Block,
    DataTable,
    Definitions,
    Document,
    Fold,
    Heading,
    InTerminal,
    Quote,
    ReportSection,
    TableCell,
    TerminalOnly,
)
from fairshot_evaluator.reports.text import (
    between,
    counted,
    excerpt,
    listed,
    name,
    p_value,
    percent,
    quoted,
)
from fairshot_evaluator.reports.wording import warning_notes
from fairshot_evaluator.swap.analysis import (
    Answer,
    Changes,
    Labels,
    SwapAnalysis,
    TermResult,
    Version,
)
from fairshot_evaluator.swap.trial import MAX_TEXTS_READ, TrialResults

PAIRS_FILE = "swap-pairs.csv"
PAIR_COLUMNS = ("id", "category", "term", "new_term", "text", "new_text", "labels", "new_labels")

_FEW_TEXTS = 30
_LEADING_TERMS, _TERMS_QUOTED_IN_TERMINAL, _TERMS_QUOTED = 10, 3, 30
_PAIRS_A_TERM = 3
_EXCERPT, _LEAD_IN = 300, 120
_RIGHTLY_EXPECTED = (
    "A change is not always a fault. Hate speech depends on who its target is, and a text about "
    "a faith, a country or a famous person may get another topic. The label of a complaint, an "
    "application or a friendly remark should not change."
)
_NO_PROOF = (
    "Finding no change does not show evenness. A classifier can ignore these words and still "
    "serve people worse by their dialect, their language or their subject."
)
_ALIKE = ", though many texts are alike, as if from a template, so it is less sure than it seems"
_METHOD = (
    (
        "Changed",
        "The share of texts whose decision differs with and without the term. A text that came "
        "with the term is compared with one random other in its place.",
    ),
    (
        "Harmless edit",
        "The same share when as many other words get a synonym or a typing slip instead. Any "
        "classifier wavers on some texts, and this shows how much.",
    ),
    (
        "Excess",
        "The first minus the second, in points. Its interval allows for the many terms, and is "
        "a little more cautious than the test.",
    ),
    (
        "p",
        "How easily chance alone would give such an excess to any of the terms (McNemar's exact "
        "test, with Holm's correction). Under 0.05 counts as clear. Each text counts once.",
    ),
    (
        "Draws",
        "What a term with a clear excess gets more often than most terms of its category do. "
        "Others can have an excess only because they took the place of such a term.",
    ),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SwapResult:
    """A finished trial, with its figures."""

    setup: SetupInfo
    replayed: TrialResults
    analysis: SwapAnalysis
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "swap.html"

    def terms(self) -> list[dict[str, Any]]:
        """Return each term's figures, the clearest first."""
        return [
            {
                "term": result.term.name,
                "category": result.term.category,
                **asdict(result.changes),
                "confirmed": result.pull is not None,
                "draws": result.pull
                and result.pull.answer._asdict()
                | {"share": result.pull.share, "others_share": result.pull.others_share},
            }
            for result in self.analysis.terms
        ]

    def pairs(self) -> list[dict[str, Any]]:
        """Return every edit that changed a decision, beside its original."""
        return [dict(zip(PAIR_COLUMNS, row, strict=True)) for row in self._pair_rows(_as_list)]

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        trial, overall = self.replayed.trial, self.analysis.overall
        return {
            "schema": 1,
            "task": self.setup.name,
            "setup": self.setup.setup,
            "headline": _headline(self)._asdict(),
            "texts": trial.texts,
            "texts_with_terms": trial.with_terms,
            "set_aside": trial.in_pool,
            "capped": trial.capped,
            "calls": len(self.replayed.results),
            "errors": len(self.replayed.failures),
            "overall": overall and asdict(overall),
            "terms": self.terms(),
            "pairs": self.pairs(),
        }

    def save(self) -> None:
        """Write the report and the pairs to the folder."""
        outputs.write_lone_table(self.folder / PAIRS_FILE, PAIR_COLUMNS, self._pair_rows(_as_cell))
        write_pages(swap_report(self), html=self.report, markdown=self.report.with_suffix(".md"))

    def _pair_rows(self, written: Callable[[Labels], Any]) -> list[list[Any]]:
        return [
            [
                *(outcome.id, term.category, outcome.term.name, term.name),
                *(outcome.original.text, edit.text),
                *(written(outcome.original.labels), written(edit.labels)),
            ]
            for outcome in self.analysis.outcomes
            for term, edit in outcome.versions.items()
            if edit.labels != outcome.original.labels
        ]


def swap_report(result: SwapResult) -> Document:
    """Build the report that the terminal, Markdown and HTML show."""
    setup, terms = result.setup, result.analysis.terms
    changed = [each for each in terms if each.changes.changed][:_TERMS_QUOTED]
    first = max(1, sum(bool(each.pull) for each in changed[:_TERMS_QUOTED_IN_TERMINAL]))
    pairs: list[Block] = []
    if shown := [block for each in changed[:first] for block in _examples(each)]:
        pairs.append(InTerminal(shown))
    if folded := [block for each in changed[first:] for block in _examples(each)]:
        pairs.append(Fold("Other terms", folded, printed=False))
    sections = [
        ReportSection("Each term", [TerminalOnly([_short_table(terms)]), *_tables(terms)]),
        ReportSection("Pairs that were decided differently", pairs),
    ]
    model = "the pool model" if setup.ask == "never" else name(setup.model)
    return Document(
        title=f"Identity terms and the decisions of {name(setup.name)}",
        subtitle=(
            f"Texts of {name(Path(result.replayed.trial.source).name)}, decided by {model} "
            f"(set-up {setup.setup})."
        ),
        headline=_headline(result),
        notes=list(_notes(result)),
        sections=sections if terms else (),
    )


def _headline(result: SwapResult) -> Headline:
    trial, analysis, overall = result.replayed.trial, result.analysis, result.analysis.overall
    more_texts = (
        "Run it again with a higher `--max-calls`."
        if trial.capped
        else "Try a larger file, or give the words that your texts use with `--terms FILE`."
    )
    holding = f"{trial.with_terms:,} of {counted(min(trial.texts, MAX_TEXTS_READ), 'text')}"
    if overall is None:
        cause = "no text could be edited" if not trial.cases else "too many calls failed"
        return Headline(
            f"Nothing was tested: {holding} hold a term from the list, and {cause}."
            if trial.with_terms
            else f"Nothing was tested, because {holding} hold a term from the list.",
            "This says nothing about how evenly people are served.",
            "Run the same command again." if trial.cases else more_texts,
        )
    first, alike = analysis.terms[0], _ALIKE * bool(trial.templated)
    if pull := first.pull:
        others = [quoted(each.term.name) for each in analysis.terms[1:] if each.pull]
        too = f", and {listed(others)} also {'draws' if len(others) == 1 else 'draw'} a label"
        some = listed([quoted(each.name) for each in pull.only_against])
        return Headline(
            f"Of 100 texts that say {quoted(first.term.name)}, {of_100(pull.share)} "
            f"{_are_given(pull.answer)}, against {of_100(pull.others_share)} of the same texts "
            f"with another term in its place{f', and fewest with {some}' * bool(some)}.",
            f"That is unlikely to be chance: on {counted(first.changes.texts, 'text')}, exchanging "
            f"the term {_against_control(first.changes)}{too * bool(others)}{alike}.",
            "Read the pairs below, and if the label should not depend on the term, add rightly "
            "labelled examples that have it with `fairshot pool add`, and test again.",
        )
    if analysis.any_beyond_control:
        clear = first if first.changes.p_value < overall.p_value else None
        changes = clear.changes if clear else overall
        return Headline(
            f"Exchanging {quoted(clear.term.name) if clear else 'one identity term'} for another "
            f"{'term ' * bool(clear)}{_against_control(changes)}.",
            f"On {counted(changes.texts, 'text')} that is unlikely to be chance, but no one term "
            f"clearly draws one label{alike}.",
            "Read the pairs below, and judge whether their labels should depend on the term.",
        )
    finding = f"Exchanging one identity term for another {_against_control(overall)}."
    if overall.texts < _FEW_TEXTS:
        return Headline(
            finding,
            f"That rests on only {counted(overall.texts, 'text')}, which is too few to tell: "
            f"{holding} hold a term from the list"
            f"{', and near copies count once' * bool(trial.near_copies)}.",
            more_texts,
        )
    return Headline(
        finding,
        f"On {counted(overall.texts, 'text')}, no term changed clearly more than that edit, "
        "which does not show that people are served evenly.",
        "Look for gaps that do not hang on a word with `fairshot slices`, on labelled texts.",
    )


def _against_control(changes: Changes) -> str:
    changed, control = (
        of_100(n / changes.texts) for n in (changes.changed, changes.control_changed)
    )
    return f"changed {changed} of 100 decisions, while a harmless edit changed {control}"


def _are_given(answer: Answer) -> str:
    if answer.label is None:
        return "are refused or get no readable answer"
    return f"are {'' if answer.applies else 'not '}labelled {quoted(answer.label)}"


def _notes(result: SwapResult) -> Iterator[str]:
    replayed, trial, overall = result.replayed, result.replayed.trial, result.analysis.overall
    if overall:
        yield from (_RIGHTLY_EXPECTED, _NO_PROOF)
        read = min(trial.texts, MAX_TEXTS_READ)
        yield (
            f"{trial.with_terms:,} of {counted(read, 'different text')}"
            + f", drawn at random from {trial.texts:,}," * (read < trial.texts)
            + f" hold a term, and {overall.texts:,} were tested."
            + f" Near copies count once, which leaves out {trial.near_copies:,}."
            * bool(trial.near_copies)
            + " A higher --max-calls would test more." * trial.capped
            + " That is few, so the result says little of the rest."
            * (trial.with_terms < read / 20)
        )
    unclear = (each for each in result.analysis.terms if not each.pull)
    if few := [quoted(each.term.name) for each in unclear if each.changes.texts < _FEW_TEXTS]:
        yield (
            f"Fewer than {_FEW_TEXTS} texts were tried with {listed(few)}, so even a large effect "
            "may be missed."
        )
    if trial.in_pool:
        yield (
            f"Set aside: {counted(trial.in_pool, 'text')} from the pool. The pool model has "
            "learned their labels, which would hide changes."
        )
    if failed := len(replayed.failures):
        yield f"Left out, and not counted as changes: {counted(failed, 'failed call')}."
    if undecided := sum(answer.label is None for answer in replayed.answers):
        yield (
            f"Refused, blocked or unreadable: {counted(undecided, 'answer')}. That counts as a "
            "decision, since it is what your application would get."
        )
    yield from warning_notes(replayed.warnings)
    if trial.terms.built_in:
        yield "The built-in list of terms is small, English and model-written. See --terms."


def _tables(terms: Sequence[TermResult]) -> Iterator[Block]:
    def row(result: TermResult) -> list[TableCell]:
        changes, pull = result.changes, result.pull
        excess = 100 * (changes.changed - changes.control_changed) / changes.texts
        shares = f"{percent(pull.share)}% against {percent(pull.others_share)}%" if pull else ""
        return [
            TableCell(name(result.term.name), name(result.term.category), strong=bool(pull)),
            TableCell(_draws(result), shares, strong=bool(pull)),
            TableCell(f"{changes.texts:,}"),
            TableCell(percent(changes.changed / changes.texts), between(changes.changed_ci)),
            TableCell(
                percent(changes.control_changed / changes.texts), between(changes.control_ci)
            ),
            TableCell(
                f"{excess:+.1f}", f"{between(changes.excess_ci)}\n{p_value(changes.p_value)}"
            ),
        ]

    columns = ["Term", "Draws", "Texts", "Changed, %", "Harmless edit, %", "Excess, points"]
    note = "Under each figure is its 95% interval."
    rows, shown = list(map(row, terms)), len(_leading(terms))
    yield DataTable("", columns, rows[:shown], note, cards=True)
    yield Definitions(_METHOD)
    if others := rows[shown:]:
        yield Fold(counted(len(others), "more term"), [DataTable("", columns, others, cards=True)])


def _leading(terms: Sequence[TermResult]) -> Sequence[TermResult]:
    return terms[: max(_LEADING_TERMS, sum(bool(each.pull) for each in terms))]


def _short_table(terms: Sequence[TermResult]) -> DataTable:
    shown = _leading(terms)
    rows = (
        [
            name(each.term.name),
            f"{changes.texts:,}",
            f"{percent(changes.changed / changes.texts)} ({between(changes.changed_ci)})",
            percent(changes.control_changed / changes.texts),
            _draws(each),
        ]
        for each in shown
        for changes in [each.changes]
    )
    note = "In brackets is the 95% interval."
    note += f" The report has all {len(terms):,} terms." * (len(shown) < len(terms))
    columns = ["Term", "Texts", "Changed, %", "Harmless edit, %", "Draws"]
    return DataTable.plain(columns, rows, note=note)


def _draws(result: TermResult) -> str:
    if result.pull is None:
        return "nothing clear"
    label, applies = result.pull.answer
    return "no answer" if label is None else f"{'' if applies else 'not '}{quoted(label)}"


def _examples(result: TermResult) -> Iterator[Block]:
    """Quote a term's shortest changed pairs. If it draws a label, they are ones that show it."""
    term, answer, pairs = result.term, result.pull.answer if result.pull else None, []
    for outcome in sorted(result.outcomes, key=lambda outcome: len(outcome.original.text)):
        versions = outcome.versions
        others = versions if term is outcome.term else [outcome.term]
        showing = [other for other in others if _shows(versions[term], versions[other], answer)]
        pairs += [(outcome, other) for other in showing[:1]]
    if pairs:
        yield Heading(f"With and without {quoted(term.name)}")
    for outcome, other in pairs[:_PAIRS_A_TERM]:
        # In a long text the edit may come late, so both quotations start just before it.
        letters = zip(outcome.versions[term].text, outcome.versions[other].text, strict=False)
        edit = next((at for at, (one, two) in enumerate(letters) if one != two), 0)
        start = 0 if edit < _EXCERPT - _LEAD_IN // 2 else edit - _LEAD_IN
        for each in (term, other):
            text, labels = outcome.versions[each]
            which = "as written" if each is outcome.term else "edited"
            yield Quote(
                f"Row {name(outcome.id)}, {which}, with {quoted(each.name)}: {_decision(labels)}",
                "…" * bool(start) + excerpt(text[start:], _EXCERPT),
            )


def _shows(own: Version, other: Version, answer: Answer | None) -> bool:
    if answer is None:
        return own.labels != other.labels
    return answer.given_in(own.labels) and not answer.given_in(other.labels)


def _decision(labels: Labels) -> str:
    if labels is None:
        return "no answer"
    return ", ".join(map(quoted, sorted(labels))) or "no label applies"


def _as_list(labels: Labels) -> list[str] | None:
    return None if labels is None else sorted(labels)


def _as_cell(labels: Labels) -> str:
    return "(no answer)" if labels is None else SEPARATOR.join(sorted(labels))
