"""`fairshot review`, `feedback` and `ledger`. They need no running proxy, and load no model."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, progress_bar, say
from fairshot_core.errors import InputError, RunStoppedError

if TYPE_CHECKING:
    from fairshot_core.config import Config
    from fairshot_proxy.cache import Cache
    from fairshot_proxy.ledger.intake import FeedbackFile
    from fairshot_proxy.ledger.records import Feedback, TaskSpec
    from fairshot_proxy.ledger.review import ReviewSample
    from fairshot_proxy.ledger.store import Ledger


T = TypeVar("T")

_ROWS_AT_ONCE = 5000

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.callback()
def _ledger() -> None:
    """Export the record of live predictions, or erase from it.

    \b
    Example:
      fairshot ledger export tickets --out tickets.parquet
    """


@app.command()
def export(
    task: options.Task,
    file: Annotated[
        Path,
        Option(
            "--out", metavar="FILE", help="A .csv or .parquet file: new, or an unedited export."
        ),
    ],
    since: Annotated[
        str | None, Option(metavar="WHEN", help="A day, a moment (UTC) or an age such as 90d.")
    ] = None,
    until: Annotated[
        str | None, Option(metavar="WHEN", help="A day given here counts in full.")
    ] = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Write a task's predictions, with their feedback, to a file.

    \b
    Example:
      fairshot ledger export tickets --out march.csv --since 2026-03-01 --until 2026-03-31
    """
    from fairshot_core.config import load_config
    from fairshot_evaluator.audit.traffic import ends
    from fairshot_evaluator.reports.text import counted
    from fairshot_proxy.ledger import export, queries
    from fairshot_proxy.ledger.store import open_ledger

    export.check_exportable(file)
    settings = load_config(config)
    start, end = (
        moment.timestamp() if moment else None for moment in ends(since, until, datetime.now(UTC))
    )
    with open_ledger(settings) as ledger:
        # A task that has left the configuration still has its rows.
        if task not in settings.tasks and not queries.setups(ledger, task):
            settings.task(task)
        attributes = queries.attributes(ledger, task, since=start, until=end)
        rows = export.export(
            file,
            queries.records(ledger, task, since=start, until=end),
            attributes,
            multi_label=task in settings.tasks and settings.tasks[task].multi_label,
        )
    _report(as_json, f"Wrote {counted(rows, 'row')} to {file}.", file=str(file), rows=rows)


@app.command()
def erase(
    ids: Annotated[list[str], Argument(metavar="ID...", help="The replies' ids.")],
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Delete replies for good: their rows, feedback and cached answers, and what was learned.

    \b
    Example:
      fairshot ledger erase fs-01019b5603c2e8d1...
    """
    from fairshot_core.config import load_config
    from fairshot_proxy.ledger import writes
    from fairshot_proxy.ledger.background import LedgerExecutor, erase
    from fairshot_proxy.ledger.intake import NO_SUCH_REPLY
    from fairshot_proxy.ledger.store import checked_signer, open_ledger

    settings = load_config(config)
    with open_ledger(settings) as ledger:
        known = writes.known_ids(ledger, checked_signer(settings, ledger), ids)
        for given, found in zip(ids, known, strict=True):
            if found is None:
                raise InputError(f"{given[:100]}: {NO_SUCH_REPLY} Nothing was erased.")
        chosen = set(filter(None, known))
        rows = _deleting(
            settings,
            lambda cache: erase(LedgerExecutor(ledger, "erasure"), cache, settings, chosen),
        )
    if settings.ledger_url and not settings.cache_url:
        note("Warning: with no `cache_url`, only this machine's cache was cleared.")
    message = f"Erased: {len(chosen):,}. Of those, {rows:,} had a row in the ledger."
    _report(as_json, message, erased=len(chosen), found=rows)


@app.command()
def expire(as_json: options.Json = False, config: options.ConfigFile = None) -> None:
    """Delete rows past their task's `retention`, and expired answers, as a running proxy does.

    \b
    Example:
      fairshot ledger expire
    """
    from fairshot_core.config import load_config
    from fairshot_proxy.ledger import writes
    from fairshot_proxy.ledger.records import expires_before
    from fairshot_proxy.ledger.store import open_ledger

    settings = load_config(config)
    limits = {
        name: expires_before(task) or 0 for name, task in settings.tasks.items() if task.retention
    }
    if not limits:
        note("Warning: no task has a `retention`, so no row expires.")
    with open_ledger(settings) as ledger:

        async def expire_all(cache: "Cache") -> None:
            ttl, cache_keys = settings.cache_ttl, list[str]()
            for name, before in limits.items():
                cache_keys += writes.expire(ledger, name, before, cache_ttl=ttl).cache_keys
            await cache.expire(ttl, cache_keys)
            ledger.scrub()

        _deleting(settings, expire_all)
    kept = {
        name: f"{datetime.fromtimestamp(before, UTC):%Y-%m-%dT%H:%M:%SZ}"
        for name, before in limits.items()
    }
    lines = [f"{name}: nothing is left from before {moment}." for name, moment in kept.items()]
    _report(as_json, "\n".join(lines), kept_since=kept)


@app.command("adopt-secret")
def adopt_secret(as_json: options.Json = False, config: options.ConfigFile = None) -> None:
    """Tell the ledger that FAIRSHOT_SECRET was changed on purpose.

    Earlier ids then take no feedback, and a text that comes both before and after counts twice.

    \b
    Example:
      FAIRSHOT_SECRET=... fairshot ledger adopt-secret
    """
    from fairshot_core.config import load_config
    from fairshot_proxy.ledger import store
    from fairshot_proxy.ledger.store import open_ledger
    from fairshot_proxy.signing import Signer, load_secret

    settings = load_config(config)
    with open_ledger(settings) as ledger:
        signer = Signer(load_secret(settings.state))
        changed = store.secret_differs(ledger, signer)
        store.adopt_secret(ledger, signer)
    _report(
        as_json,
        f"The ledger {'now' if changed else 'already'} expects this secret.",
        changed=changed,
    )


def _deleting(config: "Config", work: Callable[["Cache"], Awaitable[T]]) -> T:
    """Do `work` with the cache, and stop with the remedy if any copy of what it deletes is left."""
    import asyncio

    from fairshot_core.erasure import StillLearnedError
    from fairshot_proxy.cache import CacheError, open_cache
    from fairshot_proxy.ledger.records import InUseError

    async def with_cache() -> T:
        cache = open_cache(config)
        try:
            return await work(cache)
        finally:
            await cache.close()

    try:
        return asyncio.run(with_cache())
    except CacheError as error:
        raise RunStoppedError(
            f"Deleted from the ledger, but not yet from the cache. {error} Run this again."
        ) from None
    except StillLearnedError as error:
        raise RunStoppedError(
            f"Deleted from the ledger, but not yet from a pool. {error} Then run this again."
        ) from None
    except InUseError as error:
        raise RunStoppedError(
            f"Deleted, but the ledger's files still hold a copy. {error} "
            "Run this again when it has finished."
        ) from None


def _report(as_json: bool, message: str, **result: object) -> None:
    if as_json:
        print_json(result)
    elif message:
        say(message)


def feedback(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A table with `id` or `reference`, and `label`.")
    ],
    task: Annotated[
        str | None,
        Option("--task", metavar="TASK", help="The references' task, if no `task` column says."),
    ] = None,
    label_column: options.LabelColumn = None,
    group_columns: options.GroupColumns = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out ids that are unknown, erased or expired.")
    ] = False,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Store gold labels for live replies, from a review or from your own records.

    Every row is checked before any is stored, and a file may safely be read again.

    \b
    Example:
      fairshot feedback review.xlsx
      fairshot feedback outcomes.csv --task tickets --label-column resolution
    """
    from fairshot_core.config import load_config
    from fairshot_core.tables import read_table
    from fairshot_evaluator.reports.text import counted
    from fairshot_proxy.ledger import intake
    from fairshot_proxy.ledger.intake import FeedbackValidator
    from fairshot_proxy.ledger.records import TaskSpec
    from fairshot_proxy.ledger.store import checked_signer, open_ledger

    settings = load_config(config)
    if task is not None:
        settings.task(task)
    table = read_table(file, expected=[*intake.EXPECTED, *filter(None, [label_column])])
    tasks = {name: TaskSpec.read(settings, name) for name in settings.tasks}
    with open_ledger(settings) as ledger:
        labelled = intake.read_feedback(
            table,
            FeedbackValidator(checked_signer(settings, ledger), tasks, task),
            ledger,
            label_column=label_column,
            group_columns=group_columns or (),
            skip_unknown=skip_unknown,
        )
        if not (labelled.rows or labelled.unknown or labelled.outdated):
            raise InputError(f"{table.source} has no labels. Fill some in, and save it.")
        unmatched = _store(ledger, labelled.rows)

    _warn(labelled, unmatched, tasks)
    if as_json:
        left_out = {
            "unlabelled": labelled.unlabelled,
            "unknown": labelled.unknown,
            "outdated": labelled.outdated,
        }
        result = {"stored": len(labelled.rows), "unmatched": unmatched, **left_out}
        print_json(result)
    else:
        say(f"Stored {counted(len(labelled.rows), 'label')}.")


def _store(ledger: "Ledger", rows: "list[Feedback]") -> int:
    """In parts, each counted before the next, so that a running proxy's gauges never fall behind.

    Returns how many found no prediction.
    """
    from fairshot_proxy.ledger import backlog, queries, writes

    with progress_bar("Storing", len(rows)) as advance:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            writes.add_feedback(ledger, part)
            for name in {row.task for row in part}:
                backlog.settle(ledger, name, since=None)  # The window is the proxy's to move.
            advance(len(part))
    return queries.unmatched_among(ledger, {row.subject for row in rows})


def _warn(labelled: "FeedbackFile", unmatched: int, tasks: "dict[str, TaskSpec]") -> None:
    unsampled = sum(tasks[row.task].samples_only and not row.sampled for row in labelled.rows)
    unlisted = sum(
        len(tasks[row.task].groups.of(row.groups)) < len(row.groups)
        for row in labelled.rows
        if row.groups
    )
    for number, what in [
        (labelled.unlabelled - labelled.unlabelled_samples, "Rows with no label, left out: {}."),
        (
            labelled.unlabelled_samples,
            "Rows of the sample with no label: {}. If the review stopped part-way, the rest are "
            "still a random sample. If the hard ones were skipped, recall will look too high.",
        ),
        (labelled.unknown, "Rows whose id is unknown, erased or expired, left out: {}."),
        (
            labelled.outdated,
            "Rows whose reference already has their label, but has had another text since, left "
            "out: {}. To give the new text that label too, name its reply by `id`.",
        ),
        (
            unlisted,
            "Rows with a group that the task's `groups` does not list: {}. They count as having "
            "none. If it is mistyped, correct it and run this again.",
        ),
        (
            unmatched,
            "Ids or references that have found no prediction: {}. They count if one comes.",
        ),
        (
            unsampled,
            'Labels that are not marked `sampled`: {}. Under count_feedback = "sampled" they are '
            "kept, but add nothing to the sample.",
        ),
    ]:
        if number:
            note(f"Warning: {what.format(f'{number:,}')}")


def review(
    task: options.Task,
    size: Annotated[
        int, Option("--sample", metavar="N", min=1, help="How many texts to draw from each group.")
    ],
    file: Annotated[Path, Option("--out", metavar="FILE", help="A new .xlsx or .csv file.")],
    by: Annotated[
        list[str] | None,
        Option(
            metavar="ATTRIBUTE",
            help="Draw from this attribute's groups. Default: from all but derived ones.",
        ),
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Another gives another sample.")] = 0,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Draw live replies at random, from each group, for people to label.

    Feedback that people volunteer favours mistakes, so alerts rest on such a sample unless nearly
    every reply has feedback.

    \b
    Example:
      fairshot review tickets --sample 100 --out review.xlsx
      fairshot feedback review.xlsx
    """
    from fairshot_core.config import load_config
    from fairshot_core.tables import check_writable
    from fairshot_proxy.ledger.intake import write_sample
    from fairshot_proxy.ledger.records import TaskSpec
    from fairshot_proxy.ledger.review import draw, mark
    from fairshot_proxy.ledger.store import open_ledger

    check_writable(file)
    if file.exists():
        raise InputError(f"{file} exists, and may hold someone's labels. Choose another name.")
    settings = load_config(config)
    spec = TaskSpec.read(settings, task)
    with open_ledger(settings) as ledger:
        most = settings.limits.groups
        sample = draw(ledger, spec, size, by=by or (), seed=seed, max_groups=most)
        if not sample.rows:
            raise InputError(f"The task {task!r} has no reply in its `window` left to review.")
        mark(ledger, task, sample)
    write_sample(file, sample)

    if blind := sum(not (row.text or row.reference) for row in sample.rows):
        note(
            f"Warning: {blind:,} of {len(sample.rows):,} rows have only their id to be found by. "
            "Set the task's `store_text`, or send a reference with each request."
        )
    if as_json:
        groups = [
            {"attribute": attribute or None, "group": group, "rows": rows}
            for (attribute, group), rows in sample.sizes.items()
        ]
        result = {"file": str(file), "rows": len(sample.rows), "groups": groups}
        print_json(result)
    else:
        _print(sample, file)
        say(_instructions(spec))
        say(f"Then run: fairshot feedback {file}")


def _instructions(spec: "TaskSpec") -> str:
    labels = ", ".join(spec.labels)
    if not spec.settings.multi_label:
        return f"Fill in `label`, from the top and skipping none, with one of: {labels}."
    return (
        f"Fill in `label`, from the top and skipping no row, with all that apply of: {labels}. "
        f"Join them with `;`. If no label applies, write `{spec.label_space.none}`: an empty cell "
        "counts as not reviewed."
    )


def _print(sample: "ReviewSample", file: Path) -> None:
    from fairshot_evaluator.reports.document import DataTable
    from fairshot_evaluator.reports.terminal import as_text
    from fairshot_evaluator.reports.text import counted

    attributes = {attribute for attribute, _ in sample.sizes if attribute}
    rows = [
        [f"{attribute}: " * (len(attributes) > 1) + (group or "(no group)"), f"{size:,}"]
        for (attribute, group), size in sample.sizes.items()
        if attribute or not attributes  # The draw from all requests lies within the others.
    ]
    out.print(as_text([DataTable.plain(["Group", "Texts"], rows)], out.width))
    say(f"\nWrote {counted(len(sample.rows), 'row')} to {file}.")
