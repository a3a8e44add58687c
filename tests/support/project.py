"""A small project in the working directory, for commands that replay through the real proxy."""

from pathlib import Path

from fairshot_core.tables import write_table

LABELS = ("billing", "refund")


def write_project(upstream, task="", *, base_url=None):
    """The backend answers with the first label in a text. Spanish refunds say `billing`."""
    upstream.reset()
    upstream.says = lambda received: next(
        (word for word in received.last_text.split() if word in LABELS), "no idea"
    )
    pool = [(f"{y} example {i}", y, ("en", "es")[i % 2]) for y in LABELS for i in range(6)]
    test = [
        (f"{'billing' if group == 'es' else label} question {group} {label[0]}{i}", label, group)
        for label in LABELS
        for group in ("en", "es")
        for i in range(10)
    ]
    write_table(Path("pool.csv"), ("text", "label", "group"), pool)
    write_table(Path("test.csv"), ("text", "label", "group"), test)
    Path("fairshot.toml").write_text(
        f'[backends.main]\nmodel = "their-model"\nbase_url = "{base_url or upstream.url}"\n'
        f'[tasks.tickets]\npool = "pool.csv"\nstrategy = "random"\nk = 4\n{task}\n',
        encoding="utf-8",
    )
