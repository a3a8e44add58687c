"""The time and memory that `fairshot audit` takes on a SQLite ledger of a million predictions.

    python benchmarks/audit_million.py

They have two attributes and three set-ups, and every tenth has feedback. Exits 1 if the audit
miscounts them. Linux and macOS only, like `score_million.py`.
"""

import argparse
import json
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from score_million import run

LABELS = ("interview", "reject")
BATCH = 10_000


def fill(config: Path, rows: int, feedback_every: int) -> int:
    """Returns how many were selected."""
    from fairshot_core.config import load_config
    from fairshot_proxy.ledger import writes
    from fairshot_proxy.ledger.records import Feedback, Prediction
    from fairshot_proxy.ledger.store import Ledger

    chance, start, selected = random.Random(0), time.time() - 86_400, 0

    def prediction(number: int) -> Prediction:
        return Prediction(
            id=f"fs-{number:060x}",
            time=start + 86_000 * number / rows,
            task="screening",
            setup=f"{3 * number // rows:016x}",
            strategy="similarity",
            backend="main",
            outcome="ok",
            label=chance.choice(LABELS),
            groups={"sex": chance.choice("fm"), "race": chance.choice("abcdefg")},
            shots=[str(shot) for shot in range(10)],
            cache="miss",
            cache_key=None,
            prompt_tokens=900,
            completion_tokens=2,
            saved_prompt_tokens=0,
            saved_completion_tokens=0,
            text_hash=f"{chance.randrange(5 * rows):032x}",
            text=None,
            reference=None,
        )

    with closing(Ledger(load_config(config), timeout=600)) as ledger:
        for first in range(0, rows, BATCH):
            batch = [prediction(number) for number in range(first, min(rows, first + BATCH))]
            labels = [
                Feedback(subject=it.id, time=it.time, task=it.task, label=chance.choice(LABELS))
                for it in batch[::feedback_every]
            ]
            writes.add_predictions(ledger, batch)
            writes.add_feedback(ledger, labels)
            selected += sum(it.label == LABELS[0] for it in batch)
    return selected


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--feedback-every", type=int, default=10)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        config = Path(folder) / "fairshot.toml"
        config.write_text('[tasks.screening]\npool = "pool.csv"\n')
        config.with_name("pool.csv").write_text("text,label\nyes,interview\nno,reject\n")
        # In a process of its own, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as filler:
            selected = filler.submit(fill, config, options.rows, options.feedback_every).result()
        cost = run("-m", "fairshot", "audit", "screening", "--json", "--config", str(config))
    print(f"CPU time {cost.cpu:.1f} s, wall time {cost.wall:.1f} s, {cost.memory / 1e6:,.0f} MB")
    found = json.loads(cost.output)["runs"][0]["selection"]["race × sex"]["labels"][LABELS[0]]
    counted = [sum(it[key] for it in found.values()) for key in ("predictions", "selected")]
    if counted != [options.rows, selected]:
        print(f"Counted {counted}, not {[options.rows, selected]}.")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
