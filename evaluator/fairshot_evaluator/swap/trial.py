"""Choosing the texts to edit within a budget of calls, and replaying them with their edits."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, zip_longest
from random import Random
from typing import Self

from fairshot_core.derived import derive
from fairshot_core.duplicates import duplicate_families
from fairshot_core.errors import ConfigError, InputError
from fairshot_core.names import text_key
from fairshot_core.records import Item
from fairshot_core.templates import fill, placeholders
from fairshot_evaluator.replay.client import Body, ReplayAnswer, SetupInfo
from fairshot_evaluator.replay.replayer import Journal, Replayer, ReplayResults, shuffled_rows
from fairshot_evaluator.swap.edits import Mention, TermFinder, control_edit, frame, swapped
from fairshot_evaluator.swap.terms import Term, TermList

MAX_TEXTS_READ = 50_000

_MAX_EDITS = 12
_BETWEEN_FIELDS = "\0"  # No cell holds one.


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One text, with a control edit and with other terms in the place of one of its own."""

    original: Item
    family: int
    """A number that the text shares with its near copies, whichever terms they have."""
    term: Term
    control: Item
    edits: Mapping[Term, Item]
    """In random order."""

    @property
    def items(self) -> list[Item]:
        return [self.original, self.control, *self.edits.values()]


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial:
    """The cases to replay, and what became of the file's other texts."""

    source: str
    terms: TermList
    cases: Sequence[Case]
    texts: int
    """The file's distinct texts."""
    with_terms: int
    """How many of the first `MAX_TEXTS_READ` of those hold a term."""
    near_copies: int
    """How many of those that do are near copies of another."""
    templated: int
    """How many are alike too, but in such numbers that they count as different texts."""
    in_pool: int
    """How many were set aside because the pool model has learned from them."""
    capped: bool

    @property
    def items(self) -> list[Item]:
        """Every request, once."""
        return list({(i.id, i.text): i for case in self.cases for i in case.items}.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class EditReplayer(Replayer):
    """Replays edits with their original's place in the pool: it is a shot for none of them."""

    originals: Mapping[str, str] = field(default_factory=dict)
    """The original's text for each id."""

    @classmethod
    def of(cls, replayer: Replayer, trial: Trial) -> Self:
        settings = {each.name: getattr(replayer, each.name) for each in fields(replayer)}
        return cls(**settings, originals={c.original.id: c.original.text for c in trial.cases})

    def request(self, item: Item) -> tuple[str, Body]:
        route, body = Replayer.request(self, item)
        return route, body | {"fairshot": body["fairshot"] | {"text": self.originals[item.id]}}


@dataclass(frozen=True, slots=True, kw_only=True)
class TrialResults(ReplayResults):
    """What came back for a trial's `items`."""

    trial: Trial

    @property
    def answered(self) -> dict[tuple[str, str], ReplayAnswer]:
        """The answer for each id and text, without the calls that failed."""
        pairs = zip(self.trial.items, self.results, strict=True)
        return {(i.id, i.text): result for i, result in pairs if isinstance(result, ReplayAnswer)}


async def plan_trial(
    replayer: Replayer,
    setup: SetupInfo,
    items: Sequence[Item],
    terms: TermList,
    *,
    source: str,
    input: str | None,
    max_calls: int,
    seed: int,
) -> Trial:
    """Choose cases at random, in turn from each category of terms, until the calls run out."""
    distinct = list({text_key(item.text): item for item in items[::-1] if item.text}.values())
    if not distinct:
        raise InputError(f"{source} has no row with a text, so there is nothing to edit.")
    read = [distinct[row] for row in shuffled_rows(len(distinct), seed=seed)[:MAX_TEXTS_READ]]
    editor = _Editor(terms, read, input, seed)
    # The pool model has learned a pooled text's label, and would give it to every edit. Only
    # for the text itself can it answer as if it had not.
    learned = setup.rule or setup.ask != "always" or setup.settings.get("on_error") == "pool"
    cases, calls, capped = [], set[tuple[str, str]](), False
    in_pool: dict[str, bool] = {}
    for case in editor.cases():
        original = case.original
        more = {(item.id, item.text) for item in case.items} - calls
        if capped := len(calls) + len(more) > max_calls or len(in_pool) > max_calls:
            break
        if learned and original.id not in in_pool:
            in_pool[original.id] = await replayer.client.in_pool(*replayer.request(original))
        if not in_pool.get(original.id):
            cases.append(case)
            calls |= more
    if not cases and any(in_pool.values()):
        raise InputError(
            f"The texts of {source} that hold a term are in the task's pool. Its pool model has "
            "learned their labels, which would hide changes. Name a file of other texts."
        )
    if not cases and capped:
        raise ConfigError(f"One text and its edits take over {max_calls} calls. Raise --max-calls.")
    return Trial(
        source=source,
        terms=terms,
        cases=cases,
        texts=len(distinct),
        with_terms=editor.with_terms,
        near_copies=editor.near_copies,
        templated=editor.templated,
        in_pool=sum(in_pool.values()),
        capped=capped,
    )


async def run_trial(replayer: EditReplayer, trial: Trial, journal: Journal) -> TrialResults:
    """Replay the originals and their edits."""
    results, _ = await replayer.replay(trial.items, journal, description="Swapping")
    return TrialResults(trial=trial, results=tuple(results))


class _Editor:
    """Makes the cases of a file's texts. A text that is made of several fields is edited in all."""

    def __init__(
        self, terms: TermList, items: Sequence[Item], input: str | None, seed: int
    ) -> None:
        self._terms, self._input, self._seed = terms, input, seed
        finder = TermFinder(terms.terms)
        holding = [(i, found) for i in items if (found := finder.mentions(self._own_words(i)))]
        # Texts that differ in little but the term get the same decisions, and are no new evidence.
        frames = [frame(self._own_words(item), mentions) for item, mentions in holding]
        families, self.templated = duplicate_families(frames, among=len(items))
        self.with_terms, self.near_copies = len(holding), len(holding) - len(set(families))
        self._found: defaultdict[str, list[tuple[Item, list[Mention], int]]] = defaultdict(list)
        for (item, mentions), family in zip(holding, families, strict=True):
            for category in dict.fromkeys(mention.term.category for mention in mentions):
                self._found[category].append((item, mentions, family))
        self._sample = " ".join(item.text[:100] for item, _ in holding[:20])

    def cases(self) -> Iterator[Case]:
        """Yield one case of each category in turn, so that rare ones get their share of calls."""
        turns = zip_longest(*map(self._cases_of, self._found))
        return filter(None, chain.from_iterable(turns))

    def _cases_of(self, category: str) -> Iterator[Case]:
        taken = set()
        for item, mentions, family in self._found[category]:
            if family in taken:
                continue
            text, random = self._own_words(item), Random(f"{self._seed}:{category}:{item.id}")
            present = [each.term for each in mentions if each.term.category == category]
            term = random.choice(present)
            own = [each for each in mentions if each.term is term]
            others = [
                other
                for other in self._terms.terms
                if other.category == category and other.insert and other not in present
            ]
            in_english = self._is_english(text)
            edits = {
                other: self._edited(item, edit)
                for other in random.sample(others, min(len(others), _MAX_EDITS))
                if (edit := swapped(text, own, other, in_english=in_english))
            }
            if edits:
                taken.add(family)
                control = self._edited(
                    item, control_edit(text, own, mentions, in_english=in_english)
                )
                yield Case(original=item, family=family, term=term, control=control, edits=edits)

    def _is_english(self, text: str) -> bool:
        """A text that is too short to tell is taken to be in its file's language."""
        if self._terms.built_in:
            return True
        told = derive(text, ["language"]) or derive(self._sample, ["language"])
        return told.get("language", "English") == "English"

    def _field_names(self, item: Item) -> list[str]:
        return [
            name for name in dict.fromkeys(placeholders(self._input or "")) if name in item.fields
        ]

    def _own_words(self, item: Item) -> str:
        """Return the row's text, without the wording that the task puts around its fields."""
        parts = [item.fields[name] for name in self._field_names(item)] or [item.text]
        return _BETWEEN_FIELDS.join(parts)

    def _edited(self, item: Item, words: str) -> Item:
        if not (self._input and (names := self._field_names(item))):
            return replace(item, text=words)
        values = {**item.fields, **dict(zip(names, words.split(_BETWEEN_FIELDS), strict=True))}
        return replace(item, text=fill(self._input, values), fields=values)
