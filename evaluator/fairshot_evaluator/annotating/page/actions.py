"""What each button does."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from starlette.responses import RedirectResponse, Response

from fairshot_evaluator.annotating.codes import new_code, read_code
from fairshot_evaluator.annotating.page.screens import Screens
from fairshot_evaluator.annotating.page.visits import Visit, remember
from fairshot_evaluator.annotating.raters import Raters

Handler: TypeAlias = Callable[[Visit], Response]

_UNKNOWN_CODE = (
    "Nothing is stored under that code. Either it is mistyped, or it has already been withdrawn."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Actions:
    screens: Screens
    raters: Raters
    secure: bool

    def by_name(self) -> dict[str, Handler]:
        return {
            "consent": self._consent,
            "describe": self._describe,
            "rate": self._rate,
            "skip": lambda visit: self._answer(visit, None),
            "undo": self._undo,
            "finish": self._finish,
            "more": self._more,
            "resume": lambda visit: self._sign_in(visit, "./"),
            "resume-to-withdraw": lambda visit: self._sign_in(visit, "data"),
            "leave": lambda _: self._onward(as_code=new_code()),
            "withdraw": self._withdraw,
        }

    def _consent(self, visit: Visit) -> Response:
        if not visit.field("agree"):
            return self.screens.current(visit, "Tick the box if you agree to take part.")
        self.raters.join(visit.code, self.screens.goal_after(0))
        return self._onward()

    def _describe(self, visit: Visit) -> Response:
        answers = {
            it.name: it.read(visit.form.get(f"option:{it.name}", ()), visit.field(f"own:{it.name}"))
            for it in self.screens.study.settings.demographics
        }
        self.raters.describe(visit.code, answers)
        return self._onward()

    def _rate(self, visit: Visit) -> Response:
        if visit.field("choice") not in map(str, range(len(self.screens.study.scale.choices))):
            return self.screens.current(visit, "Choose an answer, or skip this text.")
        return self._answer(visit, int(visit.field("choice")))

    def _answer(self, visit: Visit, choice: int | None) -> Response:
        if self.raters.answer(visit.code, visit.field("item"), choice):
            return self._onward()
        return self.screens.current(
            visit, "That page was out of date, so its answer was not saved. Carry on from here."
        )

    def _undo(self, visit: Visit) -> Response:
        self.raters.undo(visit.code, visit.field("item"))
        return self._onward()

    def _finish(self, visit: Visit) -> Response:
        self.raters.finish(visit.code)
        return self._onward()

    def _more(self, visit: Visit) -> Response:
        if rater := self.raters.find(visit.code):
            self.raters.another_round(visit.code, self.screens.goal_after(len(rater.answers)))
        return self._onward()

    def _sign_in(self, visit: Visit, page: str) -> Response:
        code = read_code(visit.field("code"))
        if code is None or self.raters.find(code) is None:
            return self.screens.data(visit, _UNKNOWN_CODE)
        return self._onward(page, as_code=code)

    def _withdraw(self, visit: Visit) -> Response:
        if not visit.field("sure"):
            return self.screens.data(visit, "Tick the box if you want everything erased.")
        if (rater := self.raters.find(visit.code)) and self.raters.withdraw(rater.pseudonym):
            log.warning("A rater has withdrawn. Export again, and delete any earlier copies.")
        return self.screens.show("withdrawn", visit, None)

    def _onward(self, page: str = "./", *, as_code: str | None = None) -> Response:
        response = RedirectResponse(page, 303)
        if as_code:
            remember(response, as_code, secure=self.secure)
        return response
