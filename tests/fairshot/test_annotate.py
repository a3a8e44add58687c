"""`fairshot annotate`, up to the point of serving. Scripted raters then use its store."""

import json
import socket
from pathlib import Path

import pytest
from support.project import write_project
from support.proxy import running
from support.raters import ScriptedRater, write_posts
from support.upstream import Upstream

from fairshot_core.errors import InputError
from fairshot_core.tables import read_table, write_table
from fairshot_evaluator.annotation.export import read_statement
from fairshot_evaluator.annotation.server import StudyServer, reserve_server
from fairshot_evaluator.annotation.store import StudyStore

SCALE = ("--choice", "No", "--choice", "Maybe", "--choice", "Yes")
MEANS = ("--means", "fine=No", "--means", "rude=yes")


@pytest.fixture
def annotate(cli, monkeypatch):
    monkeypatch.setattr(StudyServer, "run", lambda server: None)
    write_posts()
    return lambda *arguments: cli("annotate", "--port", "0", *arguments)


@pytest.fixture
def upstream(cli):
    with Upstream() as server:
        write_project(server)
        yield server


def store_of(file="posts.csv"):
    return StudyStore(Path(".fairshot", "studies", f"{file}.sqlite3"))


def rater(file="posts.csv", **demographics):
    return ScriptedRater.of(store_of(file)).join(**demographics)


def exported(annotate, file="posts.csv", out="ratings.csv"):
    assert annotate(file, "--export", out).code == 0
    table = read_table(Path(out))
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


@pytest.mark.parametrize("out", ["ratings.csv", "new/ratings.xlsx"])
def test_the_export_has_one_row_for_each_rating(annotate, out):
    started = annotate("posts.csv", *SCALE, *MEANS, "--question", "Is it rude?")
    assert started.stdout.startswith("Raters go to: http://127.0.0.1:")
    rater(option__gender=["Woman", "Non-binary"], own__country="=Peru").rate_all(lambda _: 1)
    rater(own__country="=PERU").press("skip").press("rate", choice=2)
    rater(own__country="Never rated")

    rows = exported(annotate, out=out)
    assert len(rows) == 13 and len({row["annotator"] for row in rows}) == 2
    assert len({row["country"] for row in rows}) == 1
    (row,) = [row for row in rows if row["item"] == "p3" and row["rating"] == "2"]
    assert list(row.values())[2:9] == ["2", "post 3", "1", "b", "3", "Woman;Non-binary", ""]
    assert ",".join(row).startswith("item,annotator,rating,text,label,group,model,gender,age,")

    statement = read_statement(Path(out))
    assert (statement.raters, statement.ratings, statement.skipped) == (2, 13, 1)
    facts = dict(statement.facts())
    assert (facts["Question"], facts["Scale"]) == ("Is it rude?", "No = 1, Maybe = 2, Yes = 3")
    assert facts["Labels"] == "rude = 3, fine = 1" and "All 12" in facts["Sampling"]
    status = json.loads(annotate("posts.csv", "--status", "--json").stdout)
    assert (status["schema"], sorted(status["items"].values())) == (1, [1] * 11 + [2])


def test_a_file_needs_only_texts(annotate):
    Path("bare.jsonl").write_text('{"body": "a \\ud800 b"}\n{"body": "c"}\n', encoding="utf-8")
    assert "--text-column" in annotate("bare.jsonl").stderr
    assert "--choice" in annotate("bare.jsonl", "--text-column", "body").stderr
    asked = ("bare.jsonl", "--text-column", "body", "--question")
    assert "--choice" in annotate(*asked, "How offensive is this post?").stderr
    assert "No = 1, Yes = 2" in annotate(*asked, "Is this post offensive?").stderr
    finished = rater("bare.jsonl")
    assert len(finished.rate_all()) == 2 and not finished.sees("model")
    assert list(exported(annotate, "bare.jsonl")[0])[3:5] == ["text", "gender"]


def test_a_settings_file_words_the_page(annotate):
    Path("study.toml").write_text(
        'title = "Tone"\nwarning = "Swearing."\nper_rater = 9\nchoices = [1, 2]\n'
        "[means]\nfine = 1\nrude = 2\n"
        '[[demographics]]\nname = "team"\nask = "Your team?"\noptions = ["Red", "Blue"]\n',
        encoding="utf-8",
    )
    assert annotate("posts.csv", "--settings", "study.toml", "--per-rater", "2").code == 0
    scripted = ScriptedRater.of(store_of())
    assert scripted.sees("Swearing.") and scripted.sees("2 texts")
    scripted.join(option__team="Blue").rate_all()
    assert [list(row.items())[-1] for row in exported(annotate)] == [("team", "Blue")] * 2


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("questoin = 'a'", "Did you mean 'question'"),
        ("choices = ['a', 'A']", "all different"),
        ("[[demographics]]\nname = 'Label'\nask = '?'", "name of its own"),
        ("[[demographics]]\nname = 'a'\nask = '?'\noptions = ['b;c']", "cannot hold `;`"),
        ("columns = { group = 'dialect' }", "no column 'dialect'"),
        ("items = ", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(annotate, settings, complaint):
    Path("study.toml").write_text(settings, encoding="utf-8")
    ran = annotate("posts.csv", "--settings", "study.toml")
    assert ran.code == 2 and complaint in ran.stderr and not store_of().path.exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "Name a FILE"),
        (("posts.csv", "--export", "r.csv"), "There is no study"),
        (("posts.csv", "--status", "--items", "3"), "take the study as it is"),
        (("posts.csv", "--task", "t", "--run", "r"), "only one of"),
        (("posts.csv", "--means", "rude"), "a label and a choice"),
        (("posts.csv", "--choice", "No,Yes"), "Repeat --choice"),
        (("posts.csv", "--model-column", "gpt"), "no column 'gpt'"),
        (("posts.csv", "--study", "posts.csv"), "not a database"),
        (("posts.csv", "--public-url", "rate.example"), "full address"),
    ],
)
def test_bad_usage_is_explained(annotate, arguments, complaint):
    before = Path("posts.csv").read_bytes()
    ran = annotate(*arguments)
    assert ran.code == 2 and complaint in ran.stderr and Path("posts.csv").read_bytes() == before


def test_a_port_or_a_study_in_use_is_refused(annotate):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in annotate("posts.csv", "--port", taken.getsockname()[1]).stderr
    with reserve_server(store_of(), host="127.0.0.1", port=0, public_url=None):
        assert "already being served" in annotate("posts.csv").stderr


def test_a_public_address_goes_into_the_link(annotate):
    ran = annotate("posts.csv", "--public-url", "https://example.org/rate/")
    assert f"https://example.org/rate/{store_of().load().invitation}/" in ran.stdout


def test_a_restart_keeps_the_settings_and_may_add_items(annotate):
    annotate("posts.csv", "--items", "4", *SCALE, *MEANS)
    scripted = rater()
    scripted.rate_all()
    before, rows = store_of().load(), exported(annotate)
    assert "Carrying on" in annotate("posts.csv").stderr and store_of().load() == before
    assert annotate("posts.csv", "--items", "6", "--per-rater", "3").code == 0
    assert exported(annotate) == rows
    assert not set(rater().rate_all()) <= {row["text"] for row in rows}


def test_before_anyone_joins_anything_may_change(annotate):
    annotate("posts.csv", *SCALE, *MEANS)
    assert annotate("posts.csv", "--items", "2", "--choice", "rude", "--choice", "fine").code == 0
    assert len(rater().rate_all()) == 2


@pytest.mark.parametrize(
    ("flags", "edit", "complaint"),
    [
        (("--question", "Is it polite?"), None, "`question` has changed"),
        (("--choice", "rude", "--choice", "fine"), None, "the scale has changed"),
        (("--items", "5"), None, "7 of its 12 items"),
        ((), ("post 3", "another post"), "the first is 'p3'"),
        ((), ("p3,", "p33,"), "the first is 'p3'"),
        ((), ("post 3,fine", "post 3,rude"), "the first is 'p3'"),
        ((), ("id,", "number,"), "12 of its 12 items"),
    ],
)
def test_a_change_that_would_move_ratings_is_refused(annotate, flags, edit, complaint):
    annotate("posts.csv")
    rater().rate_all(lambda text: len(text) % 2)
    rows, posts = exported(annotate), Path("posts.csv")
    if edit:
        posts.write_text(posts.read_text(encoding="utf-8").replace(*edit), encoding="utf-8")
    ran = annotate("posts.csv", *flags)
    assert ran.code == 2 and complaint in ran.stderr and "--study" in ran.stderr
    posts.unlink()
    assert annotate("--study", store_of().path).code == 0 and exported(annotate) == rows


def test_the_organiser_erases_by_code_or_pseudonym(annotate):
    annotate("posts.csv")
    first = rater().press("rate", choice=0)
    rater().press("rate", choice=1)
    assert len(exported(annotate)) == 2
    assert "Erased rater-" in annotate("posts.csv", "--withdraw", first.code.lower()).stdout
    assert annotate("posts.csv", "--withdraw", first.code).code == 2
    (left,) = exported(annotate)
    assert left["rating"] == "1"
    annotate("posts.csv", "--withdraw", left["annotator"], "--export", "ratings.csv")
    assert "rater-" not in Path("ratings.csv").read_text(encoding="utf-8")
    assert read_statement(Path("ratings.csv")).withdrawn == 2


def test_an_export_replaces_only_its_own_kind(annotate):
    annotate("posts.csv")
    annotate("posts.csv", "--study", "other.sqlite3")
    annotate("--study", "other.sqlite3", "--export", "other.csv")
    for taken in ("posts.csv", "other.csv"):
        assert "something other than an export" in annotate("posts.csv", "--export", taken).stderr


@pytest.mark.parametrize(
    ("written", "complaint"),
    [('{"schema": 2}', "later"), ('{"schema": 1}', "damaged"), ("[", "damaged")],
)
def test_a_statement_that_cannot_be_read_is_an_error(tmp_path, written, complaint):
    assert read_statement(tmp_path / "r.csv") is None
    (tmp_path / "r.csv.study.json").write_text(written, encoding="utf-8")
    with pytest.raises(InputError, match=complaint):
        read_statement(tmp_path / "r.csv")


def test_a_task_is_asked_about_the_sample_only_and_once(annotate, upstream):
    assert annotate("test.csv", "--task", "tickets", *SCALE).code == 2 and not upstream.received
    for flags in (("--task", "tickets", "--items", "8"), ()):
        assert (annotate("test.csv", *flags).code, len(upstream.received)) == (0, 8)
    scripted = rater("test.csv")
    scripted.rate_all()
    assert scripted.sees("agreed on 6 of 8 texts")
    rows = exported(annotate, "test.csv")
    assert all(row["model"] == str(int(row["text"].startswith("refund"))) for row in rows)


def test_a_running_proxy_is_asked_without_a_configuration(annotate, upstream, monkeypatch):
    monkeypatch.setenv("FAIRSHOT_ADMIN_KEYS", "admin-key")
    with running(Path("fairshot.toml").absolute()) as proxy:
        Path("fairshot.toml").unlink()
        ran = annotate("test.csv", "--task", "tickets", "--url", proxy.url, "--items", "8")
    assert (ran.code, len(upstream.received)) == (0, 8), ran.stderr
    scripted = rater("test.csv")
    scripted.rate_all()
    assert scripted.sees("agreed on 6 of 8 texts")


def test_a_text_from_the_pool_is_not_its_own_shot(annotate, upstream):
    annotate("pool.csv", "--task", "tickets")
    texts = [row[0].encode() for row in read_table(Path("pool.csv")).rows]
    assert len(upstream.received) == 12
    assert all(sent.content.count(text) <= 1 for sent in upstream.received for text in texts)


def test_a_run_is_matched_by_text_and_not_by_row_number(annotate, cli, upstream):
    cli("eval", "tickets", "test.csv", "--out", "run")
    texts = [row[:1] for row in reversed(read_table(Path("test.csv")).rows)]
    write_table(Path("texts.csv"), ("text",), [("not in the run",), *texts])
    assert "answered 40 of 41" in annotate("texts.csv", "--run", "run", "--per-rater", "41").stderr
    rater("texts.csv").rate_all()
    expected = {"billing": "0", "refund": "1", "not": ""}
    assert all(
        it["model"] == expected[it["text"].split()[0]] for it in exported(annotate, "texts.csv")
    )
    assert "None of the sampled items" in annotate("posts.csv", "--run", "run").stderr


def test_the_manuals_settings_file_works(annotate):
    manual = (Path(__file__).parents[2] / "docs" / "positionality.md").read_text(encoding="utf-8")
    Path("study.toml").write_text(manual.split("```toml")[1].split("```")[0], encoding="utf-8")
    rows = [("Hello", "normal", "x"), ("Go away", "offensive", "y")]
    write_table(Path("own.csv"), ("post", "label", "dialect"), rows)
    assert annotate("own.csv", "--settings", "study.toml").code == 0
    rater("own.csv", option__languages="English", own__languages="Welsh").rate_all()
    cells = {(it["label"], it["group"], it["languages"]) for it in exported(annotate, "own.csv")}
    assert cells == {("1", "x", "English;Welsh"), ("3", "y", "English;Welsh")}


def test_the_printed_command_measures_the_export(annotate, cli):
    annotate("posts.csv", *SCALE, *MEANS)
    rater(option__gender="Woman").rate_all(lambda text: 0 if int(text[5:]) % 2 else 2)
    rater(option__gender="Man").rate_all(lambda text: 2 if int(text[5:]) % 2 else 0)
    # The model has four of six right for each label, so its r with the labels is 1/3.
    assert correlations(annotate, cli, "posts.csv") == pytest.approx(
        {
            ("Woman", "label"): 1,
            ("Man", "label"): -1,
            ("Woman", "model"): 1 / 3,
            ("Man", "model"): -1 / 3,
        }
    )


@pytest.mark.parametrize(
    ("flags", "contrary", "warned"),
    [
        (SCALE + MEANS, 7, False),  # r is below 0, as it is by chance half of the time.
        ((), 12, False),  # The choices are the labels, so no scale can be the wrong way round.
        (SCALE + MEANS, 11, True),
    ],
)
def test_a_scale_is_suspected_only_if_it_may_be_reversed(annotate, cli, flags, contrary, warned):
    annotate("posts.csv", *flags)

    def choose(text):
        number = int(text[5:])
        return (2 if flags else 1) * ((number % 2 == 0) != (number < contrary))

    rater().rate_all(choose)
    exported(annotate)
    ran = cli("positionality", "ratings.csv", "--against", "label", "--json")
    assert json.loads(ran.stdout)["everyone"][0]["r"] < 0
    assert ("points the other way" in ran.stderr) == warned


def test_a_pool_from_the_export_has_its_labels_in_words(annotate, cli):
    annotate("posts.csv", *SCALE, *MEANS)
    rater().rate_all(lambda _: 2)
    exported(annotate)
    assert cli("ratings", "ratings.csv", "--out", "rated.csv").code == 0
    table = read_table(Path("rated.csv"))
    labels = {row[0]: (row[2], row[table.find("earlier_label")]) for row in table.rows}
    assert (labels["p0"], labels["p1"]) == (("rude", "rude"), ("rude", "fine"))


def test_choices_with_no_order_are_measured_one_at_a_time(annotate, cli):
    write_table(
        Path("abc.csv"), ("text", "label"), [(f"{y} {n}", y) for y in "abc" for n in range(4)]
    )
    annotate("abc.csv")
    # Agrees on what is `a`, and mixes up the other two.
    rater("abc.csv", own__country="Peru").rate_all(lambda text: "acb".index(text[0]))
    assert {row["rating"] for row in exported(annotate, "abc.csv")} == set("abc")
    assert correlations(annotate, cli, "abc.csv") == pytest.approx({("Peru", "label"): 1})


def correlations(annotate, cli, file):
    printed = annotate(file, "--export", "ratings.csv").stdout.splitlines()[-1]
    rows = json.loads(cli(*printed.split()[1:], "--json").stdout)["rows"]
    return {(row["group"], row["target"]): row["r"] for row in rows}
