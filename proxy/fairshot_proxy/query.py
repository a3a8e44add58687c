"""A request that belongs to a task, with all that the request path needs to know about it."""

from dataclasses import dataclass

from fairshot_core.records import Groups
from fairshot_proxy.backends.base import Caller
from fairshot_proxy.engine.setup import Setup
from fairshot_proxy.payloads import Json
from fairshot_proxy.prompts.shapes import Shape
from fairshot_proxy.prompts.writer import MatchPattern
from fairshot_proxy.wire import WireFormat
from fairshot_proxy.wire.base import Answer
from fairshot_selectors.selector import Plan


@dataclass(slots=True, kw_only=True)
class Query:
    id: str
    setup: Setup
    wire: WireFormat
    body: Json
    """As the caller sent it, without the `fairshot` field."""
    caller: Caller
    text: str
    wording: MatchPattern | None
    """The application's own, if `text` was cut out of it."""
    shape: Shape | None
    groups: Groups
    reference: str | None = None
    plan: Plan
    replay: bool = False
    own_text: str
    """`text`, or the bare text of a replay whose request wraps it in words that no `match` has."""
    leave_out: bool = False
    """Whether the pool holds `own_text` and it must not be a shot."""
    sample: int = 0
    read_cache: bool = True
    write_cache: bool = True

    @property
    def gives_bare_label(self) -> bool:
        return self.setup.task.reply == "label" and self.shape is None

    @property
    def left_out(self) -> str | None:
        return self.own_text if self.leave_out else None

    def label_in(self, answer: Answer) -> str | None:
        return self.setup.reader.read(answer, self.shape.path if self.shape else ())
