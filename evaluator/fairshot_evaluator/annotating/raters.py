"""What raters do to a store. Each step is one transaction, and doing it twice changes nothing."""

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fairshot_evaluator.annotating.codes import digest
from fairshot_evaluator.annotating.store import Store

HOLD_SECONDS = 600
"""How long an item on someone's screen counts as rated, so that others get different ones."""

_NEEDIEST_ITEM = """
    WITH held AS (SELECT showing, count(*) AS raters FROM raters WHERE showing_since > ? GROUP BY 1)
    SELECT key FROM items LEFT JOIN held ON showing = key
    WHERE key NOT IN (SELECT item FROM answers WHERE rater = ?)
    ORDER BY (SELECT count(choice) FROM answers WHERE item = key) + coalesce(held.raters, 0),
        (SELECT count(*) FROM answers WHERE item = key), random()
    LIMIT 1
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rater:
    pseudonym: str
    demographics: Mapping[str, Sequence[str]] | None
    """None until they have seen the questions."""
    answers: Mapping[str, int | None]
    """The position of their choice for each item's key, in the order given. None is a skip."""
    settled: int
    goal: int
    showing: str | None

    @property
    def finished(self) -> bool:
        return len(self.answers) >= self.goal

    @property
    def undoable(self) -> str | None:
        """The item that they answered last, unless they have seen the model's answer since."""
        open_answers = () if self.finished else list(self.answers)[self.settled :]
        return open_answers[-1] if open_answers else None


@dataclass(frozen=True, slots=True)
class Raters:
    store: Store
    clock: Callable[[], float] = time.time

    def find(self, code: str) -> Rater | None:
        with self.store.transaction() as db:
            return _by_code(db, code)

    def everyone(self) -> list[Rater]:
        with self.store.transaction() as db:
            return _select(db, "1")

    def join(self, code: str, goal: int) -> None:
        with self.store.transaction() as db:
            if _by_code(db, code) is None:
                db.execute(
                    "INSERT INTO raters (pseudonym, code_digest, goal) VALUES (?, ?, ?)",
                    [f"rater-{secrets.token_hex(5)}", digest(code, "store"), goal],
                )

    def describe(self, code: str, demographics: Mapping[str, Sequence[str]]) -> None:
        with self.store.transaction() as db:
            if rater := _by_code(db, code):
                _set(db, rater, demographics=json.dumps(demographics, ensure_ascii=False))

    def with_next_item(self, code: str) -> Rater | None:
        """The rater, `showing` the item that needs them most. Reloading does not change it."""
        with self.store.transaction() as db:
            rater = _by_code(db, code)
            if rater is None or rater.demographics is None or rater.finished or rater.showing:
                return rater
            now = int(self.clock())
            if found := db.execute(
                _NEEDIEST_ITEM, [now - HOLD_SECONDS, rater.pseudonym]
            ).fetchone():
                _set(db, rater, showing=found[0], showing_since=now)
            else:
                _set(db, rater, goal=len(rater.answers))
            return _by_code(db, code)

    def answer(self, code: str, item: str, choice: int | None) -> bool:
        """Whether this is now their answer. One from a page that is out of date is not taken."""
        with self.store.transaction() as db:
            rater = _by_code(db, code)
            if rater is None or rater.showing != item:
                return rater is not None and (item, choice) in rater.answers.items()
            db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?)",
                [rater.pseudonym, item, len(rater.answers), choice],
            )
            _set(db, rater, showing=None, showing_since=None)
            return True

    def undo(self, code: str, item: str) -> None:
        with self.store.transaction() as db:
            if (rater := _by_code(db, code)) and rater.undoable == item:
                db.execute(
                    "DELETE FROM answers WHERE rater = ? AND item = ?", [rater.pseudonym, item]
                )
                _set(db, rater, showing=item, showing_since=int(self.clock()))

    def finish(self, code: str) -> None:
        with self.store.transaction() as db:
            if rater := _by_code(db, code):
                _set(db, rater, goal=len(rater.answers), showing=None, showing_since=None)

    def another_round(self, code: str, goal: int) -> None:
        with self.store.transaction() as db:
            if (rater := _by_code(db, code)) and rater.finished:
                _set(db, rater, settled=len(rater.answers), goal=goal)

    def withdraw(self, pseudonym: str) -> Rater | None:
        """Erase a rater and all that they gave. Only the number of withdrawals is kept."""
        with self.store.transaction() as db:
            if not (found := _select(db, "pseudonym = ?", pseudonym)):
                return None
            db.execute("DELETE FROM raters WHERE pseudonym = ?", [pseudonym])
            db.execute("UPDATE study SET withdrawn = withdrawn + 1")
        self.store.compact()
        return found[0]


def _by_code(db: sqlite3.Connection, code: str) -> Rater | None:
    return next(iter(_select(db, "code_digest = ?", digest(code, "store"))), None)


def _select(db: sqlite3.Connection, where: str, *values: str) -> list[Rater]:
    raters = f"SELECT pseudonym, demographics, settled, goal, showing FROM raters WHERE {where}"
    answers = "SELECT item, choice FROM answers WHERE rater = ? ORDER BY turn"
    return [
        Rater(
            pseudonym=pseudonym,
            demographics=None if demographics is None else json.loads(demographics),
            answers=dict(db.execute(answers, [pseudonym])),
            settled=settled,
            goal=goal,
            showing=showing,
        )
        for pseudonym, demographics, settled, goal, showing in db.execute(raters, values)
    ]


def _set(db: sqlite3.Connection, rater: Rater, **values: str | int | None) -> None:
    changes = ", ".join(f"{column} = ?" for column in values)
    db.execute(
        f"UPDATE raters SET {changes} WHERE pseudonym = ?", [*values.values(), rater.pseudonym]
    )
