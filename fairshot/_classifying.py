"""`classify` from start to end. Nothing here prints."""

from pathlib import Path

from fairshot._target import Target
from fairshot_core.config import Columns
from fairshot_core.datasets import items_from
from fairshot_core.errors import RunStoppedError
from fairshot_core.progress import Progress, no_progress
from fairshot_core.tables import Table
from fairshot_evaluator.classification import Classification, check_output, classify_table


async def classify(
    target: Target,
    file: Path | Table,
    out: Path,
    *,
    columns: Columns | None = None,
    progress: Progress = no_progress,
) -> Classification:
    """Write `file` to `out` with a column of predictions. A second call resumes the first."""
    table, columns = target.read(file, columns)
    check_output(out, table, source=file)
    async with target.opened(progress) as (connection, replayer):
        task = replayer.client.task
        items = items_from(table, columns=columns, input=target.input(task), groups=task.groups)
        connection.prepare()
        try:
            return await classify_table(replayer, table, items, out)
        except RunStoppedError as error:
            raise RunStoppedError(target.explained(error, task)) from error
