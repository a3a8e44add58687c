"""Macro-F1, recall gaps and the verdict on them, for replays and live traffic alike.

Those come from a table of counts, so a million rows cost what a thousand do. `confidence` measures
how sure the decisions were.
`docs/figures.md` defines each one.
"""

from fairshot_core.stats.confidence import calibration_error
from fairshot_core.stats.counts import Cell, Counts, Outcomes, Tally
from fairshot_core.stats.figures import (
    Figures,
    GroupFigures,
    ScoredCell,
    Scoring,
    figures_as_json,
    measure,
)
from fairshot_core.stats.gaps import Gap, gap_bounds, gap_when_answered, largest_gap
from fairshot_core.stats.metrics import Confusion, Rates, macro_f1
from fairshot_core.stats.verdict import Assessment, LabellingPlan, RowsNeeded, Shortfall, Verdict

__all__ = [
    "Assessment",
    "Cell",
    "Confusion",
    "Counts",
    "Figures",
    "Gap",
    "GroupFigures",
    "LabellingPlan",
    "Outcomes",
    "Rates",
    "RowsNeeded",
    "ScoredCell",
    "Scoring",
    "Shortfall",
    "Tally",
    "Verdict",
    "calibration_error",
    "figures_as_json",
    "gap_bounds",
    "gap_when_answered",
    "largest_gap",
    "macro_f1",
    "measure",
]
