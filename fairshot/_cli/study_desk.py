"""What `annotate` tells a study's organiser, and what they can do besides serving it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median_low

from fairshot._cli.console import note, print_json, say
from fairshot._cli.guidance import say_next
from fairshot_core.errors import InputError
from fairshot_evaluator.annotating.codes import read_code
from fairshot_evaluator.annotating.export import Collected, export
from fairshot_evaluator.annotating.page.server import Server
from fairshot_evaluator.annotating.raters import Raters
from fairshot_evaluator.annotating.statement import StudyStatement, numbered, statement_file
from fairshot_evaluator.annotating.store import Store
from fairshot_evaluator.wording import counted


def announce(server: Server) -> None:
    collected = Collected.read(server.store)
    _describe(collected, note)
    scale = collected.saved.study.scale
    if scale.values and len(scale.choices) > 2 and not collected.raters:
        note("The choices count as steps on a scale. If they have no order, add --unordered.")
    say(f"Raters go to: {server.link}")
    if server.local:
        note("Only this machine can reach that. For colleagues, see --host and --public-url.")
    elif server.public_url:
        note(f"Have that address passed on to {server.address}")
    note("Each rating is saved at once. Ctrl-C stops serving, and --export FILE writes them out.")


def ways_on(store: Store) -> str:
    return (
        "Their ratings would change their meaning, so nothing was changed. To carry on as it was, "
        f'run: fairshot annotate --study "{store.path}". For a new study, give --study a new name.'
    )


def attend(
    store: Store, *, withdraw: str | None, out: Path | None, status: bool, as_json: bool
) -> None:
    """A withdrawal comes first, so that an export in the same command is without it."""
    store.load()
    tell = note if as_json else say
    if withdraw is not None:
        tell(_withdraw(Raters(store), withdraw))
    collected = Collected.read(store)
    if status and not as_json:
        _describe(collected, say)
    if out is not None:
        filled, statement = export(collected, out), collected.statement
        tell(
            f"Wrote {counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')} "
            f"to {out}, and how they were collected to {statement_file(out)}."
        )
        if statement.ratings and not as_json:
            _say_next(out, filled, statement)
    if as_json:
        ids = (item.id for item in collected.saved.study.sample.items)
        per_item = dict(zip(ids, collected.ratings_per_item, strict=True))
        print_json(collected.statement.model_dump() | {"items": per_item})


def _describe(collected: Collected, tell: Callable[[str], None]) -> None:
    study, statement, counts = (
        collected.saved.study,
        collected.statement,
        collected.ratings_per_item,
    )
    facts = {
        "Items": statement.sampling,
        "Question": statement.question,
        "Scale": numbered(statement.scale) + ("" if statement.ordered else " (in no order)"),
        "Model": "None, so raters see no comparison. --model-column, --run or --task adds one.",
        "So far": (
            f"{counted(statement.ratings, 'rating')} by {counted(statement.raters, 'rater')}, "
            f"{counted(statement.skipped, 'skip')}, {counted(statement.withdrawn, 'withdrawal')}."
        ),
    }
    if study.model:
        answered = len(study.items.keys() & study.model.answers.keys())
        facts["Model"] = f"{statement.model} It answered {answered:,} of {len(counts):,} items."
    if statement.ratings:
        facts["Per item"] = f"{min(counts)} to {max(counts)} ratings, median {median_low(counts)}."
    for heading, fact in facts.items():
        tell(f"  {heading:<9} {fact}")


def _withdraw(raters: Raters, name: str) -> str:
    code = read_code(name)
    owner = raters.find(code) if code else None
    rater = raters.withdraw(owner.pseudonym if owner else name.strip().lower())
    if rater is None:
        raise InputError(
            f"Nobody in {raters.store.path} has that code or pseudonym. Either it is mistyped, or "
            "they have already withdrawn."
        )
    return (
        f"Erased {rater.pseudonym}, with {counted(len(rater.answers), 'answer')}. "
        "Export again, and delete any earlier copies."
    )


def _say_next(out: Path, filled: Sequence[str], statement: StudyStatement) -> None:
    command: list[str | Path] = ["positionality", out]
    command += [word for it in statement.demographics if it in filled for word in ("--by", it)]
    targets = [word for it in ("label", "model") if it in filled for word in ("--against", it)]
    command += targets or ["--task", "TASK"]
    purpose = "See whose judgement the labels and the model reflect"
    if not statement.ordered:
        purpose += ", one choice at a time"
        command += ["--positive", next(iter(statement.scale))]
    say_next([(purpose, command)])
