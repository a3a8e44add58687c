import asyncio
from collections import Counter, defaultdict
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import dialects
from support.embedders import FakeEmbedder

from fairshot_core.records import Dataset, Example
from fairshot_evaluator.replay.client import ReplayAnswer
from fairshot_evaluator.tuning.candidates import Candidate, RuleMaker
from fairshot_evaluator.tuning.choice import Recommendation, replacement, shortlist
from fairshot_evaluator.tuning.race import race
from fairshot_evaluator.tuning.sample import PoolEvidence, SearchSample, split_dev
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.reweighing import cell_of
from fairshot_selectors.selector import ShotSelector

CELLS = [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]


def sample_of(each=200, sizes=(1, 1, 1, 1)):
    examples = [
        Example(id="", text=f"{label}{group}{row}", label=label, groups={"group": group})
        for label, group in CELLS
        for row in range(each)
    ]
    return SearchSample(
        examples, "ab", dict(zip(map(cell_of, examples[::each]), sizes, strict=True))
    )


def candidate(sample, recalls=None, hits=None):
    each = len(sample.gold) // 4
    if hits is None:
        hits = np.concatenate([np.arange(each) < round(it * each) for it in recalls])
    scores = np.eye(2)[np.where(hits, sample.gold, 1 - sample.gold)]
    decided = np.ones(len(hits), dtype=bool)
    return Candidate(name="", prompt=None, rule=None, sample=sample, scores=scores, decided=decided)


def choose(candidates, current, loss):
    """As for a task that is tuned."""
    better = replacement(shortlist(candidates, loss), current, finalists=len(candidates) - 1)
    return better or Recommendation(current, "nothing-better")


def test_f1_is_weighted_back_to_the_file():
    sample = sample_of(10, sizes=(5, 50, 20, 25))
    predicted = candidate(sample, [0.3, 0.9, 0.6, 1]).predicted
    predicted[0] = -1
    weights = np.repeat([5, 50, 20, 25], 10)
    expected = f1_score(
        sample.gold, predicted, labels=[0, 1], average="macro", sample_weight=weights
    )
    assert sample.macro_f1(predicted) == pytest.approx(expected)


def test_unevenness_is_the_root_mean_square_of_two_groups_gaps():
    found = candidate(sample_of(), [0.9, 0.6, 0.5, 0.9]).unevenness
    assert found == pytest.approx(np.sqrt((0.3**2 + 0.4**2) / 2), abs=2e-3)


@pytest.mark.parametrize(
    ("others", "loss", "chosen", "reason"),
    [
        ([[0.85, 0.85, 0.85, 0.85]], 0.02, 1, "fairer"),
        ([[0.96, 0.75, 0.96, 0.755]], 0.02, 0, "nothing-better"),
        ([[0.75, 0.75, 0.75, 0.75]], 1, 0, "nothing-better"),  # It only pulls x down.
        ([[0.8, 0.8, 0.8, 0.8]], 0.02, 0, "nothing-better"),
        ([[0.8, 0.8, 0.8, 0.8]], 0.06, 1, "fairer"),
        ([[1, 1, 0, 0]], 1, 0, "nothing-better"),  # Even, and useless.
        ([[1, 0.88, 1, 0.88], [0.93, 0.93, 0.93, 0.93]], 0.02, 2, "more-accurate"),
        ([[0.87, 0.87, 1, 1], [0.97, 0.93, 0.95, 0.95]], 0.02, 2, "more-accurate"),
        ([[1, 0.88, 1, 0.88], [0.9, 0.9, 0.9, 0.9]], 0.02, 1, "more-accurate"),
    ],
)
def test_the_choice(others, loss, chosen, reason):
    sample = sample_of()
    candidates = [candidate(sample, it) for it in ([0.96, 0.75, 0.96, 0.75], *others)]
    choice = choose(candidates, candidates[0], loss)
    assert (candidates.index(choice.candidate), choice.reason) == (chosen, reason)


def test_a_stray_row_does_not_hide_the_worst_group():
    whole = sample_of(100)
    stray = Example(id="", text="t", label="a", groups={"group": "z"})
    examples = [*whole.examples, stray]
    sample = SearchSample(examples, "ab", Counter(map(cell_of, examples)))
    current, even = (
        candidate(sample, hits=np.append(candidate(whole, it).predicted == whole.gold, True))
        for it in ([0.98, 0.98, 0.98, 0.58], [0.88] * 4)
    )
    assert candidate(whole, [0.98, 0.98, 0.98, 0.58]).worst_group_recall == pytest.approx(0.78)
    assert current.worst_group_recall == pytest.approx(0.78, abs=0.01)
    assert choose([current, even], current, 0.02).reason == "fairer"


def test_one_row_a_cell_does_not_make_luck_look_clear():
    cells = [(label, str(group)) for label in "ab" for group in range(60)]
    examples = [Example(id="", text=y + g, label=y, groups={"group": g}) for y, g in cells]
    sample, luck = (
        SearchSample(examples, "ab", Counter(map(cell_of, examples))),
        np.random.default_rng(0),
    )
    pairs = [[candidate(sample, hits=luck.random(120) < 0.8) for _ in "ab"] for _ in range(20)]
    assert sum(choose(it, it[0], 0.02).reason == "more-accurate" for it in pairs) <= 3


def test_nothing_at_random_is_recommended():
    sample = sample_of()
    candidates = [candidate(sample, it) for it in ([1, 1, 0, 0], [0.51, 0.51, 0.51, 0.51])]
    assert shortlist(candidates, 0.02) == []


def test_fairness_is_not_bought_by_falling_clearly_below_the_pool_alone():
    sample = sample_of(1000)
    uneven, even = (candidate(sample, it) for it in ([0.9, 0.86, 0.9, 0.86], [0.865] * 4))
    assert shortlist([uneven, even], 0.02) == [even, uneven]
    assert shortlist([uneven, even], 0.02, floors=[uneven]) == [uneven]


def test_equally_good_set_ups_seldom_replace_the_current_one():
    sample, luck, switches = sample_of(30), np.random.default_rng(0), 0
    for _ in range(30):
        candidates = [candidate(sample, hits=luck.random(120) < 0.8) for _ in range(7)]
        switches += choose(candidates, candidates[0], 0.02).candidate is not candidates[0]
    assert switches <= 3


@pytest.mark.parametrize("allowance", [20, 50, 100, 400, 5000])
def test_a_race_finds_the_best_starter_within_its_allowance(allowance):
    asked = Counter()

    async def merit(prompt, rows):
        asked[prompt] = rows
        return prompt

    found = asyncio.run(race(range(12), merit, allowance=allowance, final_rows=range(30, 300)))
    if allowance < 30:
        assert (found, asked) == (None, {})
        return
    winner, asked[winner] = found
    assert asked.total() <= allowance
    assert (winner, asked[winner] >= 30) == (max(asked), True)
    assert len(asked) == 12 or allowance < 5000


def dataset(part, count, cued):
    examples = tuple(
        Example(id=i, text=t, label=y, groups={"group": g})
        for i, t, y, g in dialects.rows(part, count, cued=cued)
    )
    return Dataset(source=part, examples=examples, labels=("rude", "kind"), attributes=("group",))


def evidence_of(pool, folder):
    return PoolEvidence(PoolModel.load(ShotSelector(pool, embedder=FakeEmbedder(), folder=folder)))


def whole(rows):
    return SearchSample(rows.examples, rows.labels, Counter(map(cell_of, rows.examples)))


@pytest.mark.parametrize(("cued", "borrows"), [(1, True), (0.3, False)])
def test_pool_rows_are_borrowed_only_if_they_are_no_easier(tmp_path, cued, borrows):
    pool = evidence_of(dataset("pool", 240, 1), tmp_path)
    dealt = split_dev(dataset("dev", 120, cued), pool, most_held_out=99, paid=200, most=200, seed=0)
    assert len(dealt.held_out) == 40
    assert not {it.id for it in dealt.held_out} & {it.id for it in dealt.search}
    assert all(it.id.startswith("dev") for it in dealt.held_out)
    lent = {at for at, it in enumerate(dealt.search) if it.id.startswith("pool")}
    assert (dealt.borrowed, len(lent)) == (lent, 120 if borrows else 0)
    assert min(Counter(map(cell_of, dealt.search[:24])).values()) >= 5


def test_an_edit_leaves_the_rows_that_are_drawn_nearly_the_same(tmp_path):
    def drawn(rows):
        dealt = split_dev(
            rows, evidence_of(rows, tmp_path), most_held_out=30, paid=100, most=100, seed=0
        )
        return {example.text for example in (*dealt.search, *dealt.held_out)}

    before = dataset("pool", 400, 1)
    _, corrected, *rest = before.examples
    after = replace(before, examples=(*rest, replace(corrected, label="kind")))
    assert len(drawn(after) - drawn(before)) <= 4


@pytest.mark.parametrize("lopsided", [True, False])
def test_groups_are_reweighed_only_if_that_helps(tmp_path, lopsided):
    rows, cells = dataset("pool", 960, 0.6), defaultdict(list)
    for row in rows.examples:
        cells[row.label, row.groups["group"]].append(row)
    del cells["kind", "south"][25 if lopsided else 150 :]
    examples = [row for cell in cells.values() for row in cell[:150]]
    pool = evidence_of(replace(rows, examples=tuple(examples)), tmp_path)
    maker = RuleMaker.reweighing_if_it_helps(pool, whole(dataset("dev", 360, 0.6)))
    assert maker.pool.model.reweigh == lopsided


def test_silence_is_filled_in_but_no_block_and_no_refusal(tmp_path):
    maker = RuleMaker(evidence_of(dataset("pool", 48, 1), tmp_path), whole(dataset("dev", 30, 1)))
    silence = ReplayAnswer(
        label=None, answer="", strategy="", shots=(), cache="", setup="", in_pool=False
    )
    kinds = [
        silence.model_copy(update=kind) for kind in ({}, {"refused": True}, {"status": "filtered"})
    ]
    [ruled, *_] = maker.with_rules(SimpleNamespace(name="any"), kinds * 10)
    assert [row.prediction is not None for row in ruled.rows] == [True, False, False] * 10
