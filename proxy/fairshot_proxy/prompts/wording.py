"""An application's own wording: the task's `match` pattern."""

from fairshot_core.records import Item
from fairshot_core.templates import fill, literals, placeholders


class Wording:
    """Cuts the text out of a prompt, and wraps shots in the same words.

    Matching is a single pass of substring searches, so it takes linear time on any input.
    """

    def __init__(self, pattern: str, input_template: str | None) -> None:
        self._pattern = pattern
        self._names = placeholders(pattern)
        self._opening, *self._separators, self._closing = literals(pattern.strip())
        self._text = "{text}" if self._names == ["text"] else input_template or "{text}"

    def text_in(self, message: str) -> str | None:
        """The text to classify, or None if `message` is not in this wording."""
        fields = self.fields_in(message)
        return None if fields is None else fill(self._text, fields)

    def fields_in(self, message: str) -> dict[str, str] | None:
        message = message.lstrip()
        if not message.startswith(self._opening):
            return None
        rest = message.removeprefix(self._opening)
        values = []
        for separator in self._separators:
            value, found, rest = rest.partition(separator)
            if not found:
                return None
            values.append(value)
        rest = rest.rstrip()
        if not rest.endswith(self._closing):
            return None
        values.append(rest.removesuffix(self._closing))
        return dict(zip(self._names, values, strict=True))

    def around(self, item: Item) -> str:
        own = {"text": item.text} if self._names == ["text"] else item.fields
        return fill(self._pattern, own)
