"""The screen that a rater should see, as HTML."""

from dataclasses import dataclass
from functools import cache

from jinja2 import Environment
from starlette.responses import HTMLResponse, Response

from fairshot_core import templates
from fairshot_evaluator.annotating.comparison import compare
from fairshot_evaluator.annotating.demographics import LONGEST_ANSWER
from fairshot_evaluator.annotating.page.visits import Visit
from fairshot_evaluator.annotating.raters import Rater, Raters
from fairshot_evaluator.annotating.study import Study
from fairshot_evaluator.wording import counted


@dataclass(frozen=True, slots=True)
class Screens:
    study: Study
    raters: Raters

    def goal_after(self, answered: int) -> int:
        return min(answered + self.study.settings.per_rater, len(self.study.items))

    def current(self, visit: Visit, problem: str = "") -> Response:
        """One address shows every step, so reloading or going back never leads to a stale one."""
        rater = self.raters.with_next_item(visit.code)
        if rater is None:
            return self.show("consent", visit, None, problem, size=self.goal_after(0))
        if rater.demographics is None:
            return self.about(visit)
        if rater.showing is not None:
            return self.show("item", visit, rater, problem, item=self.study.items[rater.showing])
        return self.show(
            "results",
            visit,
            rater,
            problem,
            rated=sum(choice is not None for choice in rater.answers.values()),
            more=self.goal_after(len(rater.answers)) - len(rater.answers),
            comparison=compare(self.study, rater.answers),
        )

    def about(self, visit: Visit) -> Response:
        if (rater := self.raters.find(visit.code)) is None:
            return self.current(visit)
        return self.show("about", visit, rater, longest=LONGEST_ANSWER)

    def data(self, visit: Visit, problem: str = "") -> Response:
        return self.show("data", visit, self.raters.find(visit.code), problem)

    def show(
        self, name: str, visit: Visit, rater: Rater | None, problem: str = "", **values: object
    ) -> Response:
        page = _environment().get_template(f"{name}.html")
        html = page.render(
            values,
            settings=self.study.settings,
            choices=self.study.scale.choices,
            has_model=self.study.model is not None,
            visit=visit,
            rater=rater,
            problem=problem,
        )
        return HTMLResponse(html, 422 if problem else 200)


def refusal(message: str, status: int) -> Response:
    """It says nothing about the study, since whoever asked may not be invited."""
    page = _environment().get_template("refusal.html")
    return HTMLResponse(page.render(message=message, invited=status != 404), status)


def stylesheet(_: Visit) -> Response:
    return Response(_environment().get_template("page.css").render(), media_type="text/css")


@cache
def _environment() -> Environment:
    environment = templates.environment(__package__)
    environment.filters["counted"] = counted
    return environment
