"""Deciding when two labels, groups or texts count as the same."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(-?\d+)\.0+")


def tidy_name(name: str) -> str:
    """Normalise a label or group for showing. Spreadsheets turn `1` into `1.0`, which is undone."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    whole = _WHOLE_NUMBER_AS_FLOAT.fullmatch(name)
    return whole[1] if whole else name


def name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing or a final `.0`."""
    return tidy_name(name).casefold()


def text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    # The only white space that is printable is the space itself, and splitting is slow.
    evenly_spaced = folded.isprintable() and "  " not in folded
    return folded.strip() if evenly_spaced else " ".join(folded.split())


class Names:
    """An ordered set of labels or groups. The first spelling of each is the one that is shown."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._spellings: dict[str, str] = {}
        for name in names:
            self.add(name)

    def add(self, name: str) -> str:
        """Add `name` if it is new, and return its shown spelling."""
        tidy = tidy_name(name)
        return self._spellings.setdefault(tidy.casefold(), tidy)

    def find(self, name: str) -> str | None:
        """Return the shown spelling of `name`, or None if it is not in the set."""
        return self._spellings.get(name_key(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._spellings.values())

    def __len__(self) -> int:
        return len(self._spellings)
