"""What replays add to the figures: the spread over seeds, the paper's counting, and the bill."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from fairshot_core.stats import Figures
from fairshot_evaluator.reports.terminal import paragraph, table
from fairshot_evaluator.reports.text import UNDEFINED_NUMBERS, figure
from fairshot_evaluator.runs.results import Evaluation, Run, Spread, gravest_attribute, over_seeds
from fairshot_evaluator.sweeping.estimates import Estimate, total

_PRICES = "For a cost, give the backend `input_price` and `output_price`."


def render_replays(evaluation: Evaluation, width: int) -> Text:
    """Empty, or else beginning with a blank line: it follows the runs' own figures."""
    text = Text()
    for section in (_seeds, _readable_only, _usage):
        heading, (header, *rows), note = section(evaluation.runs)
        if rows:
            text.append(f"\n\n{heading}", style="bold")
            text.append("\n" + _table_and_note([header, *rows], note, width))
    return text


def render_whereabouts(evaluation: Evaluation) -> str:
    """Where the answers came from and went. Unlike the figures, it differs between commands."""
    lines = []
    if replays := [run.replayed for run in evaluation.runs if run.replayed]:
        resumed = sum(len(each.resumed) for each in replays)
        earlier = f"{resumed:,} saved by an earlier command, " if resumed else ""
        lines.append(
            f"Answers: {earlier}{sum(each.from_cache for each in replays):,} from the cache, "
            f"{sum(each.from_backend for each in replays):,} from the backend."
        )
    if evaluation.folder is not None:
        lines.append(f"Predictions are saved in {evaluation.folder}")
        lines.append(f"The report is {evaluation.report}")
    return "\n".join(lines)


def render_estimates(estimates: Sequence[Estimate], width: int) -> str:
    shown = [*estimates, total(estimates)] if len(estimates) > 1 else estimates
    rows = [
        [it.name, *map(_count, (it.calls, it.prompt_tokens, it.completion_tokens)), _cost(it.cost)]
        for it in shown
    ]
    notes = [
        "The proxy's cache may save some calls. A remote model's prompt tokens are counted on the "
        "high side."
    ]
    if sizes := dict.fromkeys(
        f"{each.completion_tokens / each.calls:,.0f} tokens ({each.answer_basis})"
        for each in estimates
        if each.calls
    ):
        notes.append(
            f"An answer is taken as {' or '.join(sizes)}. To measure it, run with --limit 20."
        )
    if shown[-1].saved:
        notes.append(f"{shown[-1].saved:,} answers that an earlier command saved are not counted.")
    if shown[-1].cost is None:
        notes.append(_PRICES)
    header = ["Run", "Calls", "Prompt tokens", "Answer tokens", "Cost"]
    body = _table_and_note([header, *rows], " ".join(notes), width)
    return f"Dry run: no backend was called, and no run was saved.\n{body}"


def _seeds(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    rows = [
        [
            _by(it.name, it.attribute, runs),
            str(len(it.seeds)),
            _spread(it.macro_f1),
            _spread(it.one_minus_gap),
        ]
        for it in over_seeds(runs)
    ]
    note = (
        "Mean ± standard deviation [lowest, highest]. Every seed gets the same rows, so this is "
        "no substitute for the intervals above."
    )
    return "Over seeds", [["Run", "Seeds", "Macro-F1", "1-GAP"], *rows], note


def _readable_only(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    header = ["Run", "Unreadable", "Macro-F1", "1-GAP", "Macro-F1 without", "1-GAP without"]
    rows = []
    for run in runs:
        if run.settings.get("preset"):
            attribute = gravest_attribute(run.figures)
            pairs = [*_pair(run.figures, attribute), *_pair(run.readable_only, attribute)]
            rows.append([_by(run.name, attribute, runs), _count(run.figures.unparsed), *pairs])
    note = (
        "The paper's code leaves out answers that name no label, as the last two columns do. "
        "Everywhere else, Fairshot counts them as misses."
    )
    return "With and without unreadable answers", [header, *rows], note


def _usage(runs: Sequence[Run]) -> tuple[str, list[list[str]], str]:
    header = ["Run", "Prompt tokens", "Answer tokens", "Cost", "Latency p50", "p95"]
    used = [(run.name, run.usage) for run in runs if run.usage]
    rows = [
        [
            name,
            *(
                _count(n) if it.prompt_tokens else UNDEFINED_NUMBERS
                for n in (it.prompt_tokens, it.completion_tokens)
            ),
            _cost(it.cost),
            *(
                UNDEFINED_NUMBERS if s is None else f"{s:.3f} s"
                for s in (it.latency_p50, it.latency_p95)
            ),
        ]
        for name, it in used
    ]
    unpriced = any(it.prompt_tokens and it.cost is None for _, it in used)
    return "Tokens, cost and latency", [header, *rows], _PRICES if unpriced else ""


def _table_and_note(rows: Sequence[Sequence[str]], note: str, width: int) -> str:
    notes = ["", *paragraph("Note: ", note, width)] if note else []
    return "\n".join([*table(rows, width), *notes])


def _by(name: str, attribute: str, runs: Sequence[Run]) -> str:
    return f"{name}, by {attribute}" if any(len(run.attributes) > 1 for run in runs) else name


def _pair(figures: Figures | None, attribute: str) -> Iterator[str]:
    groups = figures.attributes.get(attribute) if figures else None
    values = figures.macro_f1 if figures else None, groups.one_minus_gap if groups else None
    return map(figure, values)


def _spread(it: Spread | None) -> str:
    return f"{it.mean:.3f} ± {it.sd:.3f} [{it.min:.3f}, {it.max:.3f}]" if it else UNDEFINED_NUMBERS


def _count(number: int) -> str:
    return f"{number:,}"


def _cost(dollars: float | None) -> str:
    if dollars is None:
        return UNDEFINED_NUMBERS
    return f"${dollars:,.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"
