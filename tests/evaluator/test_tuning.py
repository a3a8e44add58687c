import asyncio
from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import f1_score
from support import dialects
from support.embedders import FakeEmbedder

from fairshot_core.progress import no_progress
from fairshot_core.records import Dataset, Example
from fairshot_evaluator.tuning.candidates import Candidate, choose
from fairshot_evaluator.tuning.sample import SearchSample, split_dev
from fairshot_evaluator.tuning.search import race
from fairshot_selectors.decision import fit
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import RuleInputs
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
    answered = np.ones(len(hits), dtype=bool)
    return Candidate(
        name="", prompt=None, rule=None, sample=sample, scores=scores, answered=answered
    )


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
    assert choose(candidates, candidates[0], 0.02).reason == "nothing-above-random"


def test_equally_good_set_ups_seldom_replace_the_current_one():
    sample, luck, switches = sample_of(30), np.random.default_rng(0), 0
    for _ in range(40):
        candidates = [candidate(sample, hits=luck.random(120) < 0.8) for _ in range(3)]
        switches += choose(candidates, candidates[0], 0.02).candidate is not candidates[0]
    assert switches <= 8


@pytest.mark.parametrize("allowance", [50, 100, 400, 5000])
def test_a_race_finds_the_best_starters_within_its_allowance(allowance):
    asked = Counter()

    async def merit(prompt, rows):
        asked[prompt] = rows
        return prompt

    run = race(range(12), merit, allowance=allowance, rows=range(24, 300), tried={})
    winners = asyncio.run(run)
    assert asked.total() <= allowance
    assert sorted(winners) == (sorted(asked)[-2:] or [0, 1])
    assert len(asked) < 12 or asked[0] < asked[11]


def test_the_rule_learns_which_source_to_trust():
    sample, luck = sample_of(100), np.random.default_rng(0)
    signal = np.eye(2)[sample.gold] * 2 + luck.normal(size=(400, 2)) / 2
    inputs = RuleInputs(
        answer=luck.integers(2, size=400),
        log_probabilities=np.zeros((400, 2)),
        has_probabilities=np.zeros(400, dtype=bool),
        vote=signal,
        probe=luck.normal(size=(400, 2)) * 5,
    )
    rule, scores = fit.fit_rule(inputs, sample.gold, labels="ab", row_weights=sample.even_weights)
    assert rule.for_probabilities is None
    assert rule.for_answers.vote > 2
    assert rule.for_answers.backend < 0.8
    assert rule.for_answers.probe < 0.1
    assert np.mean(scores.argmax(axis=1) == sample.gold) > 0.98


def dataset(part, count, cued):
    examples = tuple(
        Example(id=i, text=t, label=y, groups={"group": g})
        for i, t, y, g in dialects.rows(part, count, cued=cued)
    )
    return Dataset(source=part, examples=examples, labels=("rude", "kind"), attributes=("group",))


@pytest.mark.parametrize(("cued", "borrows"), [(1, True), (0.3, False)])
def test_pool_rows_are_borrowed_only_if_they_are_no_easier(tmp_path, cued, borrows):
    selector = ShotSelector(dataset("pool", 240, 1), embedder=FakeEmbedder(), folder=tmp_path)
    dev = dataset("dev", 120, cued)
    dealt = split_dev(dev, PoolModel(selector, no_progress), most_held_out=99, most=200, seed=0)
    assert len(dealt.held_out) == 40
    assert not {it.id for it in dealt.held_out} & {it.id for it in dealt.search}
    assert all(it.id.startswith("dev") for it in dealt.held_out)
    lent = {at for at, it in enumerate(dealt.search) if it.id.startswith("pool")}
    assert (dealt.borrowed, len(lent)) == (lent, 120 if borrows else 0)
    assert min(Counter(map(cell_of, dealt.search[:24])).values()) >= 5
