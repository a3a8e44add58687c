"""What raters see, and what their buttons do. The pages are plain forms, with no script.

A rater consents, describes themselves, rates a round of items, and then sees how their answers
compare with the model's and with other raters'.
"""

import hashlib
import json
import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from jinja2 import Environment
from starlette.responses import HTMLResponse, RedirectResponse, Response

from fairshot_core import templates
from fairshot_evaluator.annotation.feedback import OtherRaters, compare_with_model
from fairshot_evaluator.annotation.store import Rater, Raters, code_digest, new_code, read_code
from fairshot_evaluator.annotation.study import MAX_ANSWER_LENGTH, Study
from fairshot_evaluator.reports.direction import direction, in_reading_order
from fairshot_evaluator.reports.text import counted

COOKIE = "fairshot_rater"

_COOKIE_SECONDS = 30 * 24 * 3600
_PAGE_AFTER = {
    "leave": "signed-out",
    "withdraw": "withdrawn",
    "resume": "./",
    "resume-to-withdraw": "data",
}
"""The actions that give the browser another code, and where each leads."""
_UNKNOWN_CODE = (
    "Nothing is stored under that code. Either it is mistyped, or it has already been withdrawn."
)
_OUT_OF_DATE = "That page was out of date, so what you sent was not saved. Carry on from here."
_NOT_ERASED = "You have given more since that page was opened, so nothing was erased. Try again."

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class RaterRequest:
    """A request from a rater's browser: who they are, and the form that they sent."""

    code: str
    """The rater's secret. It is made before they consent, so consenting twice makes one rater."""
    form: Mapping[str, Sequence[str]]

    @property
    def token(self) -> str:
        """The token against cross-site requests. Every form carries it."""
        return code_digest(self.code, "form")

    def field(self, name: str) -> str:
        """Return the first value of a form's field, or "" if it has none."""
        return next(iter(self.form.get(name, ())), "")


Handler: TypeAlias = Callable[[RaterRequest], Response]


@dataclass(frozen=True, slots=True)
class Screens:
    """The pages of one study, as HTML."""

    study: Study
    raters: Raters
    others: OtherRaters

    def goal_after(self, answered: int) -> int:
        """Return the number of answers at which a round ends, if it starts after `answered`."""
        return min(answered + self.study.settings.per_rater, len(self.study.items))

    def current(self, request: RaterRequest, problem: str = "") -> Response:
        """Show the step that the rater has reached.

        One address shows every step, so reloading or going back never leads to a stale one.
        """
        rater = self.raters.with_next_item(request.code)
        if rater is None:
            return self.show("consent", request, None, problem, size=self.goal_after(0))
        if rater.demographics is None:
            return self.about(request, problem)
        if rater.showing is not None:
            return self.show("item", request, rater, problem, item=self.study.items[rater.showing])
        return self.show(
            "results",
            request,
            rater,
            problem,
            more=self.goal_after(len(rater.answers)) - len(rater.answers),
            comparison=compare_with_model(self.study, rater.answers),
            others=self.others.compare(rater),
        )

    def about(self, request: RaterRequest, problem: str = "") -> Response:
        """Show the questions about the rater."""
        if (rater := self.raters.find(request.code)) is None:
            return self.current(request, problem)
        return self.show("about", request, rater, problem, longest=MAX_ANSWER_LENGTH)

    def data(self, request: RaterRequest, problem: str = "") -> Response:
        """Show the page on which a rater withdraws, or resumes with their code."""
        return self.show("data", request, self.raters.find(request.code), problem)

    def leave(self, request: RaterRequest) -> Response:
        """Show a rater their code once more, before they sign out."""
        rater = self.raters.find(request.code)
        return self.show("leave", request, rater) if rater else _redirect("signed-out")

    def farewell(self, name: str, request: RaterRequest) -> Response:
        """Confirm a withdrawal or a signing out, unless someone has joined in the browser since."""
        return _redirect() if self.raters.find(request.code) else self.show(name, request, None)

    def show(
        self,
        name: str,
        request: RaterRequest,
        rater: Rater | None,
        problem: str = "",
        **values: object,
    ) -> Response:
        """Render the template `name`. A `problem` is shown on it, and makes the status 422."""
        page = _environment().get_template(f"{name}.html")
        html = page.render(
            values,
            settings=self.study.settings,
            choices=self.study.scale.choices,
            has_model=self.study.model is not None,
            request=request,
            rater=rater,
            problem=problem,
        )
        return HTMLResponse(html, 422 if problem else 200)


@dataclass(frozen=True, slots=True)
class Actions:
    """The handlers of the forms' buttons. `secure` says that raters use HTTPS.

    A form changes only what its page showed: it carries a `stamp` of that. One that is out of date
    is refused, unless it asks for what is already so, as the second half of a double tap does.
    """

    screens: Screens
    raters: Raters
    secure: bool
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _code_changes: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=1000))

    def handle(self, request: RaterRequest) -> Response | None:
        """Carry out a form's `action`, or return None if there is no such action."""
        handlers: dict[str, Callable[[RaterRequest, Rater], Response]] = {
            "describe": self._describe,
            "rate": self._rate,
            "skip": lambda request, rater: self._answer(request, rater, None),
            "undo": self._undo,
            "finish": self._finish,
            "more": self._more,
            "withdraw": self._withdraw,
        }
        match action := request.field("action"):
            case "consent":
                return self._consent(request)
            case "resume" | "resume-to-withdraw":
                return self._sign_in(request)
            case "leave":
                return self._change_code(request, new_code())
        if action not in handlers:
            return None
        with self._lock:  # No other tab may come between the check of a stamp and the change.
            if rater := self.raters.find(request.code):
                return handlers[action](request, rater)
        if action == "withdraw":
            return self._change_code(request, new_code())
        return self.screens.current(request, _OUT_OF_DATE)

    def repeated(self, request: RaterRequest) -> Response | None:
        """Answer a form that has already changed the browser's code, and so has an old token."""
        action = request.field("action")
        sent_before = (request.field("token"), action) in self._code_changes.copy()
        return _redirect(_PAGE_AFTER[action]) if sent_before else None

    def _consent(self, request: RaterRequest) -> Response:
        if not request.field("agree"):
            return self.screens.current(request, "Tick the box if you agree to take part.")
        self.raters.join(request.code, self.screens.goal_after(0))
        return _redirect()

    def _describe(self, request: RaterRequest, rater: Rater) -> Response:
        answers = {
            question.name: question.read(
                request.form.get(f"option:{question.name}", ()),
                request.field(f"own:{question.name}"),
            )
            for question in self.screens.study.settings.demographics
        }
        if request.field("stamp") == stamp(rater, ratings=False):
            self.raters.describe(request.code, answers)
        elif answers != rater.demographics:
            return self.screens.about(request, _OUT_OF_DATE)
        return _redirect()

    def _rate(self, request: RaterRequest, rater: Rater) -> Response:
        if request.field("choice") not in map(str, range(len(self.screens.study.scale.choices))):
            return self.screens.current(request, "Choose an answer, or skip this text.")
        return self._answer(request, rater, int(request.field("choice")))

    def _answer(self, request: RaterRequest, rater: Rater, choice: int | None) -> Response:
        item = request.field("item")
        return self._step(
            request,
            rater,
            lambda: self.raters.answer(request.code, item, choice),
            done=(item, choice) in rater.answers.items(),
        )

    def _undo(self, request: RaterRequest, rater: Rater) -> Response:
        item = request.field("item")
        return self._step(
            request, rater, lambda: self.raters.undo(request.code, item), done=rater.showing == item
        )

    def _finish(self, request: RaterRequest, rater: Rater) -> Response:
        return self._step(
            request, rater, lambda: self.raters.finish(request.code), done=rater.finished
        )

    def _more(self, request: RaterRequest, rater: Rater) -> Response:
        goal = self.screens.goal_after(len(rater.answers))
        return self._step(
            request,
            rater,
            lambda: self.raters.another_round(request.code, goal),
            done=not rater.finished,
        )

    def _step(
        self, request: RaterRequest, rater: Rater, take: Callable[[], object], *, done: bool
    ) -> Response:
        if request.field("stamp") == stamp(rater, demographics=False):
            take()
        elif not done:
            return self.screens.current(request, _OUT_OF_DATE)
        return _redirect()

    def _sign_in(self, request: RaterRequest) -> Response:
        code = read_code(request.field("code"))
        if code is None or self.raters.find(code) is None:
            return self.screens.data(request, _UNKNOWN_CODE)
        return self._change_code(request, code)

    def _withdraw(self, request: RaterRequest, rater: Rater) -> Response:
        if not request.field("sure"):
            return self.screens.data(request, "Tick the box if you want everything erased.")
        if request.field("stamp") != stamp(rater):
            return self.screens.data(request, _NOT_ERASED)
        self.raters.withdraw(rater.pseudonym)
        self.screens.others.forget(rater)
        log.warning("A rater has withdrawn. Export again, and delete any earlier copies.")
        # The old code must not open the work of whoever uses this browser next.
        return self._change_code(request, new_code())

    def _change_code(self, request: RaterRequest, code: str) -> Response:
        self._code_changes.append((request.token, request.field("action")))
        response = _redirect(_PAGE_AFTER[request.field("action")])
        set_cookie(response, code, secure=self.secure)
        return response


def stamp(rater: Rater, *, demographics: bool = True, ratings: bool = True) -> str:
    """Return a digest of the parts of a rater's record that a form may change."""
    parts = [
        rater.pseudonym,
        demographics and rater.demographics,
        ratings and [list(rater.answers.items()), rater.settled, rater.goal],
    ]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def error_page(message: str, status: int) -> Response:
    """Show an error, but nothing about the study, since whoever asked may not be invited."""
    page = _environment().get_template("refusal.html")
    return HTMLResponse(page.render(message=message, invited=status != 404), status)


def stylesheet(_: RaterRequest) -> Response:
    return Response(_environment().get_template("page.css").render(), media_type="text/css")


def set_cookie(response: Response, code: str, *, secure: bool) -> None:
    """Have the browser keep a rater's code."""
    # With no path, the cookie belongs to this study's folder, wherever a reverse proxy puts it.
    response.set_cookie(
        COOKIE, code, _COOKIE_SECONDS, path=None, secure=secure, httponly=True, samesite="lax"
    )


def _redirect(page: str = "./") -> Response:
    return RedirectResponse(page, 303)


@cache
def _environment() -> Environment:
    environment = templates.environment(__package__)
    environment.filters.update(
        counted=counted, direction=direction, in_reading_order=in_reading_order, stamp=stamp
    )
    return environment
