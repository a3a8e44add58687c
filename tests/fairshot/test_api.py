import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from fastapi import FastAPI
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.testclient import TestClient
from support.project import write_project
from support.proxy import POOL, in_thread, running, write_config
from support.upstream import Upstream

import fairshot
from fairshot._cli.main import COMMANDS

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Upstream() as upstream:
        write_project(upstream)
        yield upstream


def test_the_public_names():
    assert dir(fairshot) == [
        *(
            "Classification",
            "Classifier",
            "Evaluation",
            "Example",
            "FairshotError",
            "Pool",
            "Query",
        ),
        *("Selector", "Slices", "Strategy", "SwapTest", "TextDecision"),
        *("classify", "create_app", "evaluate", "score", "slices", "swap"),
    ]
    assert [getattr(fairshot, name).__name__ for name in fairshot.__all__] == fairshot.__all__


def test_the_command_line_loads_nothing_heavy():
    code = """if True:
        import sys
        from fairshot._cli.main import COMMANDS, build_app
        build_app(["--help"])
        print(*(it for it in sys.modules if it.startswith("fairshot._cli.")))
        build_app(COMMANDS)
        print(*sys.modules)
    """
    listing, every = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert set(listing.split()) == {"fairshot._cli.console", "fairshot._cli.main"}
    heavy = {"numpy", "pydantic", "fastapi", "httpx", "rich", "torch", "litellm"}
    assert heavy & set(every.split()) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_whole_and_has_an_example(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    assert COMMANDS[command] in cli("--help").stdout
    assert f"  fairshot {command}" in cli(command, "--help").stdout


def test_the_app_can_be_mounted_in_another(upstream, tmp_path):
    service = FastAPI()
    service.mount("/v1/llm", fairshot.create_app(write_config(tmp_path, upstream.url)))
    with in_thread(service, tmp_path, prefix="/v1/llm") as proxy:
        reply = proxy.post("refund please", fairshot={"group": "es"}).json()
        assert proxy.feedback({"id": reply["id"], "label": "refund"}).status_code == 200
        assert proxy.metric("fairshot_group_recall", group="es") == 1
        proxy.http.get("/v1/files/a%2Fb")
        proxy.post("the last request before shutdown")
    assert upstream.received[1].path == "/v1/files/a%2Fb"
    with running(tmp_path / "fairshot.toml") as proxy:
        assert len(proxy.ledger()) == 2


def test_middleware_that_is_added_to_the_app_sees_classifications(upstream, tmp_path):
    app = fairshot.create_app(write_config(tmp_path, upstream.url))
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["inside"])
    body = {"model": "tickets", "messages": [{"role": "user", "content": "refund"}]}
    with TestClient(app) as client:
        for host, status in (("inside", 200), ("outside", 400)):
            reply = client.post("/v1/chat/completions", json=body, headers={"host": host})
            assert reply.status_code == status


def test_the_app_works_with_a_new_event_loop_for_each_request(upstream, tmp_path):
    client = TestClient(fairshot.create_app(write_config(tmp_path, upstream.url)))
    for text in ("refund", "billing"):
        body = {"model": "tickets", "messages": [{"role": "user", "content": text}]}
        reply = client.post("/v1/chat/completions", json=body).json()
        client.post("/v1/feedback", json={"id": reply["id"], "label": text, "group": "a"})
    assert 'fairshot_macro_f1{task="tickets"} 1.0' in client.get("/metrics").text


def test_evaluate_takes_a_file_or_a_frame_inside_a_running_loop(upstream):
    async def notebook_cell():
        frame = pd.read_csv("test.csv").rename(columns={"text": "Message"})
        return fairshot.evaluate("tickets", frame, text_column="Message")

    result = asyncio.run(notebook_cell())
    assert result.to_dict() == fairshot.evaluate("tickets", "test.csv").to_dict()
    [run] = result.to_pandas().to_dict("records")
    # Billing: precision 2/3 and recall 1. Refund: precision 1 and recall 1/2.
    assert run["macro_f1"] == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert (run["name"], run["one_minus_gap"], result.complete) == ("random", 0, True)
    recall = result.to_pandas("recall").set_index(["group", "label"])["recall"]
    assert (recall["en", "refund"], recall["es", "refund"]) == (1, 0)
    assert "Macro-F1" in repr(result)


@pytest.mark.parametrize("form", [pd.DataFrame, pa.Table.from_pylist, list])
def test_score_reads_numbers_and_gaps_as_a_file_would(form):
    rows = [
        {"label": 1, "prediction": 1.0, "group": "a"},
        {"label": 1, "prediction": None, "group": "b"},
        {"label": 0, "prediction": 0.0, "group": None},
    ]
    [run] = fairshot.score(form(rows)).runs
    assert (run["n"], run["unparsed"], run["no_group"]) == (3, 1, 1)
    assert {group: it["recall"] for group, it in run["recall"]["1"].items()} == {"a": 1, "b": 0}


def test_classify_keeps_a_frames_index_and_types(upstream):
    frame = pd.DataFrame({"text": ["refund it", None, "billing"], "n": [1, 2, 3]}, index=[9, 9, 7])
    result = fairshot.classify("tickets", frame)
    assert result.labels == ["refund", None, "billing"]
    labelled = result.to_pandas()
    pd.testing.assert_frame_equal(labelled.iloc[:, :2], frame)
    assert list(labelled)[2:] == ["prediction", "labels", "confidence", "source", "status"]
    assert labelled["labels"].tolist() == [["refund"], None, ["billing"]]
    assert labelled["prediction"].fillna("-").tolist() == ["refund", "-", "billing"]


def test_classify_a_file_to_a_file(upstream):
    result = fairshot.classify("tickets", "test.csv", out="labelled.csv")
    written = pd.read_csv("labelled.csv", converters={"labels": json.loads})
    pd.testing.assert_frame_equal(result.to_pandas(), written)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fairshot.evaluate("ticket"), "Did you mean 'tickets'"),
        (lambda: fairshot.evaluate("tickets", limit=0), "`limit` must be at least 1"),
        (lambda: fairshot.score(7), "Cannot read a int"),
        (lambda: fairshot.score([{"label": "a"}]), "prediction"),
        (lambda: fairshot.Selector("pool.csv", strategy="best"), "Unknown strategy"),
    ],
)
def test_mistakes_raise_one_kind_of_error(upstream, call, message):
    with pytest.raises(fairshot.FairshotError, match=message):
        call()


def test_the_selector_picks_what_the_proxy_picks(upstream, tmp_path):
    with running(write_config(tmp_path, upstream.url, task='strategy = "within"')) as proxy:
        served = proxy.account("Help", fairshot={"group": "German"})["shots"]
    selector = fairshot.Selector("pool.csv", strategy="within", k=4, state=tmp_path)
    assert [shot.id for shot in selector.select("Help", group="german")] == served


@pytest.mark.models
def test_the_documented_langchain_recipe(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr("fairshot._selector.user_cache_path", lambda name: tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("OPENAI_API_BASE", upstream.url)
    pd.DataFrame([row[1:3] for row in POOL], columns=["text", "label"]).to_csv("train.csv")
    upstream.says = "billing"
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text("utf-8"), re.DOTALL)
    [recipe] = [block for block in blocks if "langchain" in block]
    names = {}
    exec(recipe, names)
    assert names["answer"].content == "billing"
    sent = [(it["role"], it["content"]) for it in upstream.received[0].messages]
    # Each label's rows are near copies, which come last.
    answers = [content for role, content in sent if role == "assistant"]
    assert answers == ["billing", "refund", "billing", "billing"]
    assert sent[-1] == ("user", "I was charged twice")
