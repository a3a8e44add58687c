"""What `classify` wrote."""

from collections import Counter

from fairshot_evaluator.classification import Classification
from fairshot_evaluator.reports.terminal import note_lines, table
from fairshot_evaluator.wording import counted, warned


def render_classification(done: Classification, width: int) -> str:
    labels = Counter(answer.label for answer in done.answers if not answer.filtered)
    without = [
        ("(no label in the answer)", labels.pop(None, 0)),
        ("(blocked by a content filter)", sum(answer.filtered for answer in done.answers)),
        ("(failed)", len(done.failures)),
        ("(no text)", done.results.count(None)),
    ]
    rows = [[str(name), f"{n:,}"] for name, n in [*labels.most_common(), *without] if n]
    written = counted(len(done.results), "row")
    lines = [f"Wrote {written} to {done.path}, with the labels in the column {done.column!r}."]
    if done.resumed:
        lines.append(f"Resumed with {counted(done.resumed, 'answer')} from an earlier try.")
    lines += table([["Label", "Rows"], *rows], width)
    return "\n".join([*lines, *note_lines(warned(done.warnings), width)])
