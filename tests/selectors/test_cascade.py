"""The check after a pool edit, on rows whose losses can be counted by hand."""

from dataclasses import replace

import pytest

from fairshot_core.records import Dataset, Example
from fairshot_selectors.decision.cascade import Cascade, Paused, checked_cascade
from fairshot_selectors.decision.certification import (
    Certification,
    CertifyingRow,
    shots_digest,
    write_certification,
)
from fairshot_selectors.decision.pool_model import PoolModel
from fairshot_selectors.decision.rule import BackendAnswer, Rule, RuleSettings, Weights, fingerprint
from fairshot_selectors.digests import digest

SHOT = Example(id="1", text="a shot", label="no")
RULE = Rule(
    prompt="any",
    labels=("no", "yes"),
    for_answers=Weights(backend=9, vote=0, probe=0, offsets=(0, 0)),
    pool_alone=Weights(backend=0, vote=0, probe=1, embedding_probe=1, offsets=(0, 0)),
    cascade=Cascade(0.5, 0.1, "an earlier pool"),
)


def examples(part, count, word, label, group="en"):
    texts = (f"{word} {word} {digest(f'{part}{word}{n}').hex()[:16]}" for n in range(count))
    return [Example(id=text, text=text, label=label, groups={"group": group}) for text in texts]


def easy(part, group="en"):
    return examples(part, 30, "aye", "yes", group) + examples(part, 30, "nay", "no", group)


# They look like "yes", so the pool gets them wrong.
HARD = examples("hard", 12, "aye", "no")


@pytest.fixture
def check(selector_of, tmp_path):
    def check(answer, *, shots=(SHOT,), added=(), rule=RULE, hard=HARD, was_right=False):
        said = {"answer": answer, "shots": shots_digest([SHOT]), "was_right": was_right}
        rows = [
            CertifyingRow(text=row.text, label=row.label, groups=row.groups, **said)
            for row in easy("dev") + hard
        ]
        kept = Certification(rule=fingerprint(RULE), judges=[RuleSettings.of(RULE)], rows=rows)
        write_certification(tmp_path / "task.rows", kept)
        pool = Dataset(
            source="pool.csv",
            examples=(*easy("pool"), *added),
            labels=RULE.labels,
            attributes=("group",),
        )
        model = PoolModel.load(selector_of(pool))
        return checked_cascade(rule, tmp_path / "task.rule", model, lambda *_: shots)

    return check


def is_held_back(found):
    return isinstance(found, Paused) or found.threshold > RULE.cascade.threshold


def test_a_row_that_the_backend_gets_wrong_too_is_not_lost(check):
    assert not is_held_back(check(BackendAnswer("yes"), shots=[replace(SHOT, id="renumbered")]))


@pytest.mark.parametrize("answer", [BackendAnswer("no"), None])
def test_a_row_is_lost_if_the_backend_is_right_or_its_call_failed(check, answer):
    assert is_held_back(check(answer))


def test_with_other_shots_the_backend_may_be_right(check):
    assert is_held_back(check(BackendAnswer("yes"), shots=[replace(SHOT, label="yes")]))


@pytest.mark.parametrize("tail", ["", "s"])
def test_a_row_that_joined_the_pool_is_judged_without_itself_or_its_near_copy(check, tail):
    assert is_held_back(check(None, added=[replace(row, text=row.text + tail) for row in HARD]))


def test_a_new_group_in_the_pool_has_no_promise(check):
    assert isinstance(check(BackendAnswer("yes"), added=easy("new", "es")), Paused)


def test_another_rules_rows_are_refused(check):
    assert "another rule" in check(BackendAnswer("yes"), rule=replace(RULE, prompt="other")).reason


def test_a_row_is_lost_if_the_edit_has_ruined_the_full_set_up_too(check):
    assert is_held_back(check(BackendAnswer("yes"), was_right=True))


def test_a_label_that_the_pool_has_corrected_counts(check):
    mislabelled = [replace(row, label="yes") for row in HARD]
    assert not is_held_back(check(BackendAnswer("yes"), hard=mislabelled))
    assert is_held_back(check(BackendAnswer("yes"), hard=mislabelled, added=HARD))
