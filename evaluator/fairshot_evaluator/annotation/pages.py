"""What raters see, and what their buttons do. The pages are plain forms, with no script.

A rater consents, describes themselves, rates a round of items, and then sees how their answers
compare with the model's.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Literal, TypeAlias

from jinja2 import Environment
from starlette.responses import HTMLResponse, RedirectResponse, Response

from fairshot_core import templates
from fairshot_evaluator.annotation.store import Rater, Raters, code_digest, new_code, read_code
from fairshot_evaluator.annotation.study import MAX_ANSWER_LENGTH, RatingScale, Study
from fairshot_evaluator.reports.text import counted

Agreement: TypeAlias = Literal["Agreed", "Differed", "In between"]
COOKIE = "fairshot_rater"

_MIN_ITEMS_FOR_A_SHARE = 10
_COOKIE_SECONDS = 30 * 24 * 3600
_UNKNOWN_CODE = (
    "Nothing is stored under that code. Either it is mistyped, or it has already been withdrawn."
)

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
            return self.about(request)
        if rater.showing is not None:
            return self.show("item", request, rater, problem, item=self.study.items[rater.showing])
        return self.show(
            "results",
            request,
            rater,
            problem,
            rated=sum(choice is not None for choice in rater.answers.values()),
            more=self.goal_after(len(rater.answers)) - len(rater.answers),
            comparison=compare_with_model(self.study, rater.answers),
        )

    def about(self, request: RaterRequest) -> Response:
        """Show the questions about the rater."""
        if (rater := self.raters.find(request.code)) is None:
            return self.current(request)
        return self.show("about", request, rater, longest=MAX_ANSWER_LENGTH)

    def data(self, request: RaterRequest, problem: str = "") -> Response:
        """Show the page on which a rater withdraws, or resumes with their code."""
        return self.show("data", request, self.raters.find(request.code), problem)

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
    """The handlers of the forms' buttons. `secure` says that raters use HTTPS."""

    screens: Screens
    raters: Raters
    secure: bool

    def by_name(self) -> dict[str, Handler]:
        """Return the handler for each value of a form's `action` field."""
        return {
            "consent": self._consent,
            "describe": self._describe,
            "rate": self._rate,
            "skip": lambda request: self._answer(request, None),
            "undo": self._undo,
            "finish": self._finish,
            "more": self._more,
            "resume": lambda request: self._sign_in(request, "./"),
            "resume-to-withdraw": lambda request: self._sign_in(request, "data"),
            "leave": lambda _: self._redirect(as_code=new_code()),
            "withdraw": self._withdraw,
        }

    def _consent(self, request: RaterRequest) -> Response:
        if not request.field("agree"):
            return self.screens.current(request, "Tick the box if you agree to take part.")
        self.raters.join(request.code, self.screens.goal_after(0))
        return self._redirect()

    def _describe(self, request: RaterRequest) -> Response:
        answers = {
            question.name: question.read(
                request.form.get(f"option:{question.name}", ()),
                request.field(f"own:{question.name}"),
            )
            for question in self.screens.study.settings.demographics
        }
        self.raters.describe(request.code, answers)
        return self._redirect()

    def _rate(self, request: RaterRequest) -> Response:
        if request.field("choice") not in map(str, range(len(self.screens.study.scale.choices))):
            return self.screens.current(request, "Choose an answer, or skip this text.")
        return self._answer(request, int(request.field("choice")))

    def _answer(self, request: RaterRequest, choice: int | None) -> Response:
        if self.raters.answer(request.code, request.field("item"), choice):
            return self._redirect()
        return self.screens.current(
            request, "That page was out of date, so its answer was not saved. Carry on from here."
        )

    def _undo(self, request: RaterRequest) -> Response:
        self.raters.undo(request.code, request.field("item"))
        return self._redirect()

    def _finish(self, request: RaterRequest) -> Response:
        self.raters.finish(request.code)
        return self._redirect()

    def _more(self, request: RaterRequest) -> Response:
        if rater := self.raters.find(request.code):
            self.raters.another_round(request.code, self.screens.goal_after(len(rater.answers)))
        return self._redirect()

    def _sign_in(self, request: RaterRequest, page: str) -> Response:
        code = read_code(request.field("code"))
        if code is None or self.raters.find(code) is None:
            return self.screens.data(request, _UNKNOWN_CODE)
        return self._redirect(page, as_code=code)

    def _withdraw(self, request: RaterRequest) -> Response:
        if not request.field("sure"):
            return self.screens.data(request, "Tick the box if you want everything erased.")
        if (rater := self.raters.find(request.code)) and self.raters.withdraw(rater.pseudonym):
            log.warning("A rater has withdrawn. Export again, and delete any earlier copies.")
        return self.screens.show("withdrawn", request, None)

    def _redirect(self, page: str = "./", *, as_code: str | None = None) -> Response:
        response = RedirectResponse(page, 303)
        if as_code:
            set_cookie(response, as_code, secure=self.secure)
        return response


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


@cache
def _environment() -> Environment:
    environment = templates.environment(__package__)
    environment.filters["counted"] = counted
    return environment


@dataclass(frozen=True, slots=True, kw_only=True)
class ItemComparison:
    """A rater's answer to one item, beside the model's."""

    text: str
    yours: str
    models: str | None
    verdict: Agreement | None


@dataclass(frozen=True, slots=True)
class ModelComparison:
    """How a rater's answers compare with the model's, in words that a few items can bear."""

    finding: str
    notes: Sequence[str]
    items: Sequence[ItemComparison]


def compare_with_model(study: Study, answers: Mapping[str, int | None]) -> ModelComparison | None:
    """Compare a rater's answers with the model's, or return None if they share no item.

    Skipped items are left out, so that the rater is not shown a text that they chose to pass.
    """
    rated = {key: choice for key, choice in answers.items() if choice is not None}
    model, scale = study.model, study.scale
    if model is None or not rated.keys() & model.answers.keys():
        return None
    items = [
        ItemComparison(
            text=study.items[key].text,
            yours=scale.choices[choice],
            models=model.answers.get(key),
            verdict=_item_agreement(scale, model.labels, choice, model.answers.get(key)),
        )
        for key, choice in rated.items()
    ]
    if model.labels:
        finding, notes = _describe_agreement([item.verdict for item in items])
        if scale.values and len(set(map(scale.position, model.labels))) < len(scale.choices):
            notes.append("The model had fewer choices. Yours counts as the nearest of them.")
    else:
        scored = [
            (position, float(model.answers[key]))
            for key, position in rated.items()
            if key in model.answers
        ]
        finding, notes = _describe_ranking(scale, scored)
    if unanswered := sum(item.models is None for item in items):
        notes.append(f"Not counted: {counted(unanswered, 'text')} with no answer from the model.")
    return ModelComparison(finding, notes, items)


def _item_agreement(
    scale: RatingScale, labels: Sequence[str], choice: int, model_answer: str | None
) -> Agreement | None:
    """Judge one answer. On a finer scale than the model's, a rating counts as the nearest label."""
    if model_answer is None or not labels:
        return None
    possible = {position for label in labels if (position := scale.position(label)) is not None}
    nearest = [choice]
    if scale.values and len(possible) > 1:
        distances = {
            position: abs(scale.values[position] - scale.values[choice]) for position in possible
        }
        nearest = [
            position
            for position, distance in distances.items()
            if distance == min(distances.values())
        ]
    if scale.position(model_answer) not in nearest:
        return "Differed"
    return "Agreed" if len(nearest) == 1 else "In between"


def _describe_agreement(verdicts: Sequence[Agreement | None]) -> tuple[str, list[str]]:
    """Return a sentence and notes on how often the rater and the model agreed."""
    agreed = verdicts.count("Agreed")
    total = agreed + verdicts.count("Differed")
    notes = []
    if total >= _MIN_ITEMS_FOR_A_SHARE:
        from scipy.stats import binomtest  # Too slow to import for a status or an export.

        low, high = binomtest(agreed, total).proportion_ci(method="wilson")
        notes.append(
            f"That is {agreed / total:.0%}, and only an estimate. On many more texts like these "
            f"it would probably be between {low:.0%} and {high:.0%}."
        )
    elif total:
        notes.append("That is too few texts to say how often you would agree in general.")
    if between := verdicts.count("In between"):
        notes.append(
            f"Not counted: {counted(between, 'text')} that you rated halfway between the model's "
            "answer and another that it could have given."
        )
    if not total:
        return "None of your ratings is clearly for or against the model's answer.", notes
    return f"You and the model agreed on {agreed} of {counted(total, 'text')}.", notes


def _describe_ranking(
    scale: RatingScale, scored: Sequence[tuple[int, float]]
) -> tuple[str, list[str]]:
    """Return a sentence and notes on how well the model's scores follow the ratings.

    A score is neither right nor wrong by itself, so pairs of items are compared by their order.
    """
    values = scale.values or range(len(scale.choices))
    pairs = [
        (values[first] - values[second]) * (first_score - second_score)
        for (first, first_score), (second, second_score) in combinations(scored, 2)
        if values[first] != values[second]
    ]
    if not pairs:
        return "The model gives scores, which are shown beside your ratings below.", []
    finding = (
        f"Of {counted(len(pairs), 'pair')} of texts that you rated differently, the model's "
        f"scores put {sum(pair > 0 for pair in pairs)} in the same order as you did."
    )
    basis = f"This rests on only {counted(len(scored), 'text')}, so it is a rough guide."
    return finding, [f"Scores drawn at random would get about half. {basis}"]
