"""The command `audit`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fairshot._cli import options
from fairshot._cli.console import note, out, print_json, say


def audit(
    task: options.Task,
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="A day, a moment (UTC) or an age such as 90d. Default: the task's window.",
        ),
    ] = None,
    until: Annotated[
        str | None, Option(metavar="WHEN", help="A day given here counts in full. Default: now.")
    ] = None,
    setups: Annotated[
        list[str] | None,
        Option("--setup", metavar="HASH", help="Only this set-up. Repeat for several."),
    ] = None,
    favourable: Annotated[
        list[str] | None,
        Option(
            "--favourable",
            "--favorable",
            metavar="LABEL",
            help="The label that means being selected, or on a multi-label task `none` or "
            "`not LABEL`. Repeat for several. Default: each in turn.",
        ),
    ] = None,
    attributes: Annotated[
        list[str] | None,
        Option("--attribute", metavar="NAME", help="Only this attribute. Repeat for several."),
    ] = None,
    derive: options.Derive = None,
    sampled: Annotated[
        bool | None,
        Option(
            "--sampled/--all-feedback",
            help="Count only feedback on `fairshot review`'s random samples, or all of it. "
            "Default: as the gauges count.",
            show_default=False,
        ),
    ] = None,
    exclude_small: Annotated[
        bool, Option("--exclude-small", help="Leave small categories out of the impact ratios.")
    ] = False,
    folder: Annotated[
        Path | None,
        Option("--out", metavar="DIR", help="Where to save the report. Default: under `state`."),
    ] = None,
    as_json: options.Json = False,
    config: options.ConfigFile = None,
) -> None:
    """Report on live traffic: recall by group, selection rates and impact ratios.

    It reads the ledger, and needs no running proxy and no model.

    \b
    Example:
      fairshot audit tickets
      fairshot audit screening --since 2026-01-01 --until 2026-03-31 --favourable interview --out q1
    """
    from dataclasses import replace
    from datetime import UTC, datetime

    from fairshot._audit import LiveTask
    from fairshot_core.config import load_config
    from fairshot_evaluator.audit import measurement
    from fairshot_evaluator.audit.folder import check_folder, read_record, save_audit
    from fairshot_evaluator.audit.report import audit_report
    from fairshot_evaluator.reports.terminal import as_text

    live = LiveTask(load_config(config), task, options.chosen_derived(derive))
    now = datetime.now(UTC)
    scope = replace(
        live.scope(since, until, now=now, sampled_only=sampled),
        setups=tuple(setups or ()),
        favourable=tuple(favourable or ()),
        attributes=tuple(attributes or ()),
        exclude_small=exclude_small,
    )
    folder = folder or live.default_folder(now)
    check_folder(folder)
    traffic = live.traffic(scope)
    audited = measurement.audit(traffic, live.with_names(scope, traffic))
    report = save_audit(audited, folder)
    if as_json:
        print_json(read_record(folder) or {})
        note(f"Report: {report}")
    else:
        out.print(as_text(audit_report(audited), out.width))
        say(f"\nReport: {report}")
