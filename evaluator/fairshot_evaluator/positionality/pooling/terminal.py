"""What was written to a pool file, as text."""

from pathlib import Path

from rich.text import Text

from fairshot_evaluator.positionality.pooling.pool_file import Written
from fairshot_evaluator.reports import terminal
from fairshot_evaluator.reports.text import listed
from fairshot_evaluator.wording import counted


def render_pool(written: Written, path: Path, width: int) -> Text:
    rows = [["Label", "Items", "Ratings that count for it"]] + [
        [label, f"{count:,}", listed(written.votes[label], most=6)]
        for label, count in written.labels.items()
    ]
    notes = {
        "The vote is tied on {}. `init` and `eval` skip a row without a label until you give it "
        "one.": written.tied,
        "Left out for want of a text, or of ratings that count: {}.": written.left_out,
    }
    return terminal.joined(
        [
            f"Wrote {counted(sum(written.labels.values()) + written.tied, 'row')} to {path}. "
            f"Their mean disagreement is {written.disagreement:.2f}.",
            *terminal.table(rows, width),
            *terminal.note_lines(
                (it.format(counted(n, "item")) for it, n in notes.items() if n), width
            ),
        ]
    )
