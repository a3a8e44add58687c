"""The rating page and its store, used over HTTP by scripted raters."""

import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from starlette.testclient import TestClient
from support.raters import ScriptedRater, write_posts

from fairshot_core.tables import read_table
from fairshot_evaluator.annotation.design import answers_from_column, design_study, draw_sample
from fairshot_evaluator.annotation.export import StudyResults, export_ratings
from fairshot_evaluator.annotation.server import build_app
from fairshot_evaluator.annotation.store import (
    HOLD_SECONDS,
    Raters,
    StoreError,
    StudyStore,
    code_digest,
    new_code,
)
from fairshot_evaluator.annotation.study import StudySettings

VERSION_1 = Path(__file__).parent / "stores" / "study-1.sqlite3"


@pytest.fixture
def store(tmp_path):
    write_posts(tmp_path / "posts.csv")
    table, settings = read_table(tmp_path / "posts.csv"), StudySettings(per_rater=4)
    drawn = draw_sample(table, settings)
    store = StudyStore(tmp_path / "studies" / "study.sqlite3")
    store.save(
        design_study(
            settings, drawn.sample, answers_from_column(table, "prediction", drawn, settings)
        )
    )
    return store


def stored(store):
    collected = StudyResults.read(store)
    return {collected.study.items[key].text: choice for key, _, choice in collected.ratings}


def joined(raters, goal=12):
    raters.join(code := new_code(), goal)
    raters.describe(code, {})
    return code


def test_nothing_is_shown_or_stored_before_consent(store):
    before = store.path.read_bytes()
    rater = ScriptedRater.of(store)
    for action in ("consent", "describe", "skip", "more", "finish", "undo"):
        assert rater.press(action).sees("Content warning") and not rater.sees("post ")
    assert rater.open("about").sees("Content warning")
    assert store.path.read_bytes() == before


def test_the_page_of_an_item_is_the_same_whatever_its_id_label_group_or_answer(store):
    raters = [ScriptedRater.of(store).join() for _ in range(12)]
    pages = {
        it.response.text.replace(it.text, "")
        .replace(it.hidden("item"), "")
        .replace(it.hidden("token"), "")
        .replace(it.hidden("stamp"), "")
        for it in raters
    }
    assert (len({it.text for it in raters}), len(pages)) == (12, 1)
    assert all(len(it.hidden("item")) == 20 for it in raters)


def test_a_round_ends_with_the_comparison_and_another_brings_new_items(store):
    rater = ScriptedRater.of(store).join()
    skipped = rater.text
    given = rater.press("skip").rate_all(lambda text: 1 - int(text[5:]) % 2)
    agreed = sum(int(text[5:]) % 3 != 0 for text in given)
    assert rater.sees(f"agreed on {agreed} of 3 texts") and not rater.sees(f">{skipped}<")
    for _ in range(2):
        given |= rater.press("more").rate_all()
    assert len(given) == 11 and stored(store) == given and not rater.sees('value="more"')


def test_sending_any_form_twice_does_it_once(store):
    rater = ScriptedRater.of(store)

    def twice(action, **fields):
        form = rater.form(action, **fields)
        assert rater.send(form).send(form).response.status_code == 200

    twice("consent", agree="yes")
    code = rater.http.cookies["fairshot_rater"]
    twice("describe")
    first = rater.text
    twice("rate", choice=1)
    second = rater.hidden("item"), rater.text
    twice("skip")
    twice("undo", item=second[0])
    assert (rater.text, stored(store)) == (second[1], {first: 1})
    twice("finish")
    twice("more")
    assert rater.sees("Text 2 of 5") and len(Raters(store).everyone()) == 1
    twice("leave")
    assert rater.sees("You are signed out")
    twice_more = rater.open("data").form("resume-to-withdraw", code=code)
    assert rater.send(twice_more).send(twice_more).sees("This erases your 1 rating")
    twice("withdraw", sure="yes")
    assert rater.sees("You have withdrawn") and store.load().withdrawn == 1


@pytest.mark.parametrize(
    ("page", "action", "fields"),
    [
        ("data", "withdraw", {"sure": "yes"}),
        ("about", "describe", {"own:country": "Stale"}),
        ("", "rate", {"choice": 1}),
        ("", "skip", {}),
        ("", "undo", {}),
        ("", "finish", {}),
        ("", "more", {}),
    ],
)
@pytest.mark.parametrize("meanwhile", ["carried on", "withdrew", "was erased", "signed out"])
def test_a_stale_tab_changes_nothing(store, page, action, fields, meanwhile):
    rater = ScriptedRater.of(store).join()
    first = rater.hidden("item")
    rater.press("rate", choice=0).press("finish" if action == "more" else "consent", agree="yes")
    stale = rater.open(page).form(action, **fields, **{"item": first} if action == "undo" else {})
    if meanwhile == "withdrew":
        rater.open("data").press("withdraw", sure="yes")
    elif meanwhile == "was erased":  # By the organiser, so the browser keeps its code.
        Raters(store).withdraw(Raters(store).find(rater.code).pseudonym)
    elif meanwhile == "signed out":
        rater.press("leave")
    if meanwhile != "carried on":
        rater.open().join()
    rater.open("about").press("describe", **{"own:country": "Peru"})
    rater.press("more").press("undo", item=first).press("rate", choice=1).press("rate", choice=0)
    if action == "undo" and meanwhile == "carried on":
        rater.press("undo", item=list(Raters(store).find(rater.code).answers)[-1])
    if action == "more":
        rater.press("finish")
    before = Raters(store).everyone()
    assert not rater.send(stale).sees("You have withdrawn")
    assert Raters(store).everyone() == before


def test_the_next_person_does_not_get_the_code_of_one_who_withdrew(store):
    rater = ScriptedRater.of(store).join()
    first = rater.code
    assert rater.open("data").press("withdraw", sure="yes").open().join().code != first


def seat(store, *choices):
    """Add a rater for each of `choices`, who gives it to every item."""
    raters = Raters(store)
    for choice in choices:
        code = joined(raters)
        while item := raters.with_next_item(code).showing:
            raters.answer(code, item, choice)


def test_a_rater_is_compared_with_several_others_and_never_with_one(store):
    seat(store, 1, 1, None)
    rater = ScriptedRater.of(store).join()
    rater.rate_all(lambda _: 1)
    rater.press("more").rate_all(lambda _: 0)
    assert rater.sees("could give someone's answers away")
    seat(store, 0)
    page = rater.open().response.text
    assert rater.sees("the other raters' commonest answer on 4 of 8 texts")
    seat(store, 0, 0)  # They turn the majority, which reloading must not show.
    assert rater.open().response.text == page

    newcomer = ScriptedRater.of(store).join()
    newcomer.rate_all()
    assert newcomer.sees("could give someone's answers away")  # Four texts are too few.


def test_on_a_scale_a_rater_is_compared_with_the_middle_answer(store, tmp_path):
    settings = StudySettings(choices=("fine", "edgy", "rude"), per_rater=7)
    drawn = draw_sample(read_table(tmp_path / "posts.csv"), settings)
    store.save(design_study(settings, drawn.sample, None))
    seat(store, 0, 1, 2)
    rater = ScriptedRater.of(store).join()
    for choice in (0, 1, 1, 2, 2, 2):
        rater.press("rate", choice=choice)
    assert rater.press("skip").sees("middle answer on 2 of 6 texts")
    assert rater.sees("On 1 text you were nearer to “fine”")
    assert rater.sees("On 3 texts you were nearer to “rude”")


@pytest.mark.parametrize("comma", [",", ";", "，", "、", "；", "\u060c ", "\u061b"])
def test_any_scripts_comma_separates_answers(store, comma):
    languages = [f"l{n}" for n in range(10, 30)]  # They fill the box.
    typed = comma.strip().join(languages[:-1]) + comma + languages[-1]
    rater = ScriptedRater.of(store).join(own__native_language=typed)
    assert rater.open("about").sees(f'value="{", ".join(languages)}"')
    rater.press("describe", **{"own:native_language": ", ".join(languages)})
    assert Raters(store).find(rater.code).demographics["native_language"] == languages


def test_an_answer_from_an_old_tab_never_lands_on_another_item(store):
    rater = ScriptedRater.of(store).join()
    text, old_tab = rater.text, rater.form("rate", choice=0)
    assert rater.open().text == text
    assert rater.press("rate", choice=1).send(old_tab).sees("was not saved")
    assert stored(store) == {text: 1}


def test_an_answer_is_final_once_the_models_was_shown(store):
    rater = ScriptedRater.of(store).join()
    text, item = rater.text, rater.hidden("item")
    rater.press("rate", choice=1).press("finish").press("undo", item=item)
    rater.press("more").press("undo", item=item)
    assert stored(store) == {text: 1}


@pytest.mark.parametrize("choice", ["", "2", "-1", "²", "0.0"])
def test_a_choice_off_the_scale_is_refused(store, choice):
    rater = ScriptedRater.of(store).join()
    assert rater.press("rate", choice=choice).sees("Choose an answer") and not stored(store)


def test_raters_at_the_same_time_are_spread_over_the_items(store):
    raters = Raters(store)
    codes = [joined(raters) for _ in range(24)]
    with ThreadPoolExecutor(8) as threads:
        shown = [rater.showing for rater in threads.map(raters.with_next_item, codes)]
        # Each is sent twice, and through a connection that knows nothing of the others.
        sent = threads.map(
            lambda *it: Raters(StudyStore(store.path)).answer(*it, 0), codes * 2, shown * 2
        )
        assert all(sent)
    assert StudyResults.read(store).ratings_per_item == [2] * 12


def test_skipped_withdrawn_and_abandoned_items_come_first_again(store):
    now = [0]
    raters = Raters(store, lambda: now[0])
    skipper, leaver, sleeper, worker = codes = [joined(raters) for _ in range(4)]
    skipped, withdrawn, abandoned = (raters.with_next_item(it).showing for it in codes[:3])
    raters.answer(leaver, withdrawn, 0)
    for _ in range(9):
        raters.answer(worker, raters.with_next_item(worker).showing, 0)
    raters.answer(skipper, skipped, None)
    assert raters.with_next_item(joined(raters)).showing == skipped
    raters.withdraw(raters.find(leaver).pseudonym)
    assert raters.with_next_item(joined(raters)).showing == withdrawn
    now[0] += HOLD_SECONDS
    later = Counter(raters.with_next_item(joined(raters)).showing for _ in range(3))
    assert later == dict.fromkeys([skipped, withdrawn, abandoned], 1)
    assert raters.answer(sleeper, abandoned, 1)


def test_a_code_carries_on_in_another_browser(store):
    first = ScriptedRater.of(store).join(own__country="Peru").press("rate", choice=0)
    second = ScriptedRater.of(store).open("data")
    assert second.press("resume", code=new_code()).sees("Nothing is stored under that code")
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in first.code.lower())
    assert second.press("resume", code=wide).text == first.text
    assert second.open("about").sees('value="Peru"')
    assert second.open("leave").sees(first.code)
    assert second.press("leave").open().sees("Content warning") and len(stored(store)) == 1


def test_withdrawing_later_leaves_no_byte_behind(store, caplog):
    leaver = ScriptedRater.of(store).join(own__country="Atlantis")
    leaver.rate_all()
    leaver.open("about").press("describe", **{"own:country": "Lemuria"})
    kept = ScriptedRater.of(store).join(own__country="Peru").rate_all()
    traces = [
        Raters(store).find(leaver.code).pseudonym,
        code_digest(leaver.code, "store"),
        "Lemuria",
    ]

    def on_disk(words):
        return any(words.encode() in file.read_bytes() for file in store.path.parent.iterdir())

    assert all(map(on_disk, traces)) and not on_disk(leaver.code) and not on_disk("testclient")
    later = ScriptedRater.of(store).open("data").press("resume-to-withdraw", code=leaver.code)
    assert later.press("withdraw").sees("Tick the box") and len(stored(store)) == 8
    assert later.press("withdraw", sure="yes").sees("You have withdrawn")
    assert not any(map(on_disk, [*traces, "Atlantis"])) and on_disk("Peru")
    assert stored(store) == kept and "Export again" in caplog.text
    assert leaver.open().sees("Content warning")


def test_a_form_from_elsewhere_changes_nothing(store):
    rater, other = ScriptedRater.of(store).join(), ScriptedRater.of(store)
    form = rater.form("rate", choice=0)
    for token in ("", "é", other.hidden("token")):
        assert rater.send(form | {"token": token}).response.status_code == 403
    for site in ("cross-site", "same-site"):
        assert rater.send(form, headers={"sec-fetch-site": site}).response.status_code == 403
    assert rater.send(form | {"padding": "x" * 70_000}).response.status_code == 413
    assert rater.send(form | {"action": "other"}).response.status_code == 400
    assert not stored(store)
    assert rater.send(form).sees("Text 2 of 4")


def test_the_cookie_and_the_headers_are_strict(store):
    rater = ScriptedRater.of(store, secure=True)
    cookie = rater.response.headers["set-cookie"].lower()
    assert all(it in cookie for it in ("httponly", "samesite=lax", "secure"))
    assert [it.path for it in rater.http.cookies.jar] == [rater.link.rstrip("/")]
    for page in ("", "page.css", "missing"):
        headers = rater.open(page).response.headers
        assert headers["content-security-policy"].startswith(
            "default-src 'none'; style-src 'self';"
        )
        assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
    rater.http.cookies.clear()
    embedded = rater.http.get(rater.link, headers={"sec-fetch-dest": "image"})
    assert "set-cookie" not in embedded.headers


@pytest.mark.parametrize(
    ("local", "path", "headers", "status"),
    [
        (True, "/", {"host": "127.0.0.1:8100"}, 404),
        (True, "/", {"host": "rebound.example"}, 404),
        (True, "/", {"host": "localhost", "x-forwarded-for": "192.0.2.1"}, 404),
        (False, "/", {"host": "localhost"}, 404),
        (True, "/wrong/", {"host": "localhost"}, 404),
        (False, "/{invitation}", {"host": "rate.example"}, 200),
    ],
)
def test_nobody_gets_in_without_the_link(store, local, path, headers, status):
    invitation = store.load().invitation
    http = TestClient(build_app(store, local=local), headers=headers)
    response = http.get(path.format(invitation=invitation))
    assert response.status_code == status
    assert (invitation in str(response.url)) == (status == 200)


def test_a_rater_is_told_when_the_store_fails_and_can_try_again(store, tmp_path):
    rater = ScriptedRater.of(store).join()
    text, form = rater.text, rater.form("rate", choice=1)
    away = store.path.rename(tmp_path / "away")
    assert rater.send(form).response.status_code == 503 and rater.sees("could not be saved")
    assert not store.path.exists()
    away.rename(store.path)
    rater.send(form)
    assert stored(store) == {text: 1}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("PRAGMA user_version = 2", "later release"),
        ("PRAGMA application_id = 0", "another kind of database"),
        ("UPDATE study SET design = '{}'", "damaged"),
    ],
)
def test_a_store_that_cannot_be_read_is_left_as_it_is(store, change, complaint):
    study = store.load().study
    with closing(sqlite3.connect(store.path, isolation_level=None)) as db:
        db.execute(change)
    before = store.path.read_bytes()
    with pytest.raises(StoreError, match=complaint):
        store.save(study)
    assert store.path.read_bytes() == before


def test_a_store_of_version_1_still_opens(tmp_path):
    """One scripted rater made it. It is never to be made again: a later format adds a file."""
    store = StudyStore(Path(shutil.copy(VERSION_1, tmp_path)))
    export_ratings(StudyResults.read(store), tmp_path / "ratings.csv")
    table = read_table(tmp_path / "ratings.csv")
    assert table.columns[:7] == ("item", "annotator", "rating", "text", "label", "group", "model")
    assert sorted((row[0], *row[2:]) for row in table.rows) == [
        ("p0", "3", "post 0", "3", "a", "1", "script;test"),
        ("p1", "2", "post 1", "1", "a", "1", "script;test"),
    ]
    rater = ScriptedRater.of(store).open("data").press("resume", code="SCR1-PTED-RATE-R000")
    assert rater.press("more").rate_all() == {"post 3": 0}
