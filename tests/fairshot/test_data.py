"""`fairshot data`, on made-up files in the publishers' formats and a server on loopback."""

import hashlib
import json
import shlex
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.embedders import FakeEmbedder

from fairshot_core.tables import read_table, write_table
from fairshot_evaluator.datasets import benchmarks, sources

SPLITS = ("train", "dev", "test")
GITHUB = "/hate-alert/HateXplain/01d742279dac941981f53806154481c0e15ee686/Data"
PROFESSIONS = {
    **{2: "attorney", 6: "dentist", 11: "journalist", 18: "photographer"},
    **{19: "physician", 21: "professor", 22: "psychologist", 26: "teacher"},
}


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path):
    look_up = socket.getaddrinfo

    def guarded(host, *rest, **named):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(sources, "user_cache_path", lambda name: tmp_path / "cache")


def prepared(folder):
    tables = {split: read_table(Path(folder) / f"{split}.csv") for split in SPLITS}
    assert {table.columns for table in tables.values()} == {("id", "text", "label", "group")}
    return {split: [tuple(row) for row in table.rows] for split, table in tables.items()}


def cell_sizes(rows):
    return Counter(row[2:] for row in rows)


def refused(ran, message):
    return (ran.code, ran.stdout) == (2, "") and message in ran.stderr


def post(tokens, *votes):
    """Each vote is a label and then its targets."""
    annotators = [
        {"label": label, "annotator_id": number, "target": targets}
        for number, (label, *targets) in enumerate(map(str.split, votes))
    ]
    return {
        "post_id": "",
        "post_tokens": tokens.split(),
        "rationales": [],
        "annotators": annotators,
    }


POSTS = {
    "one_mention": post("nice day", "normal Asian Women", "normal None", "offensive None"),
    "hate": post("a , b", "hatespeech Arab", "hatespeech Arab African", "normal None"),
    "outvoted": post(
        "c", "offensive Indian", "offensive Indian Hispanic", "normal Indigenous Indian"
    ),
    "tied_races": post("d", "normal Arab", "normal African", "normal Women"),
    "no_race": post("e", "offensive Women", "offensive Indigenous", "offensive None"),
    "no_majority": post("f", "offensive Arab", "hatespeech Arab", "normal Arab"),
    "mixed": post("=g", "offensive Caucasian", "hatespeech Caucasian", "offensive Asian"),
    "calm": post("h", "normal African", "hatespeech None", "normal None"),
    "in_no_split": post("i", "normal Arab", "normal Arab", "normal Arab"),
}
DIVISIONS = {
    "train": ["hate", "tied_races", "one_mention", "no_majority"],
    "val": ["no_race", "outvoted"],
    "test": ["mixed", "calm"],
}
HATEXPLAIN = {
    "train": [
        ("hate", "a , b", "offensive", "Arab"),
        ("one_mention", "nice day", "normal", "Asian"),
    ],
    "dev": [("outvoted", "c", "offensive", "Hispanic")],
    "test": [("mixed", "=g", "offensive", "Caucasian"), ("calm", "h", "normal", "African")],
}


def write_hatexplain(posts=POSTS, divisions=DIVISIONS):
    folder = Path("clone/Data")
    folder.mkdir(parents=True)
    for name, content in (("dataset.json", posts), ("post_id_divisions.json", divisions)):
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def write_parquet(name, columns, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        pa.Table.from_pylist([dict(zip(columns, row, strict=True)) for row in rows]), name
    )


def write_bios(name, copies):
    rows = [
        (f"Bio {number} in {Path(name).stem}: {job}/{gender}", job, gender)
        for number in range(copies)
        for job in range(28)
        for gender in (0, 1)
    ]
    write_parquet(name, ("hard_text", "profession", "gender"), rows)


def write_bios_folder(test_copies=3):
    write_bios("bios-hub/data/train-00000-of-00002-ab12.parquet", 2)
    write_bios("bios-hub/data/train-00001-of-00002-cd34.parquet", 3)
    write_bios("bios-hub/data/dev-00000-of-00001-ef56.parquet", 1)
    write_bios("bios-hub/data/test-00000-of-00001-0078.parquet", test_copies)


def write_moji(sizes, extra=()):
    """`sizes` is by (label, sa). The rows are spread over three files."""
    rows = [(f"tweet {n} {y}/{s}", y, s) for (y, s), size in sizes.items() for n in range(size)]
    rows = [(*row, number) for number, row in enumerate([*rows, *extra])]
    for start, split in enumerate(("train", "validation", "test")):
        columns = ("text", "label", "sa", "__index_level_0__")
        write_parquet(f"moji-hub/{split}/0000.parquet", columns, rows[start::3])


@pytest.mark.parametrize("source", ["clone", "clone/Data", "clone/Data/dataset.json"])
def test_hatexplain_keeps_the_majority_label_and_the_most_named_race(cli, source):
    write_hatexplain()
    ran = cli("data", "hatexplain", "--from", source)
    assert (ran.code, prepared("hatexplain")) == (0, HATEXPLAIN)
    for words in ("train.csv (2 rows)", "Mathew", "CC BY 4.0", "Content warning: slurs"):
        assert words in ran.stdout


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"posts": json.dumps(POSTS)[:200]}, "dataset.json is not in HateXplain's format"),
        ({"posts": list(POSTS.values())}, "dataset.json is not in HateXplain's format"),
        ({"posts": POSTS | {"calm": post("h", "spam Arab")}}, "at 'calm.annotators.0.label'"),
        ({"posts": POSTS | {"calm": {"annotators": []}}}, "at 'calm.post_tokens'"),
        ({"divisions": {"train": [], "test": []}}, "at 'val'"),
        ({"divisions": DIVISIONS | {"val": ["lost"]}}, "'lost', which dataset.json lacks"),
        ({"divisions": DIVISIONS | {"val": ["hate"]}}, "'hate' more than once"),
        ({"divisions": DIVISIONS | {"val": ["no_race"]}}, "no usable rows for dev"),
    ],
)
def test_malformed_hatexplain_files_are_named(cli, files, message):
    assert refused(cli("data", "hatexplain", "--from", write_hatexplain(**files)), message)
    assert not Path("hatexplain").exists()


def test_nothing_is_replaced_by_surprise(cli):
    command = ("data", "hatexplain", "--from", write_hatexplain(), "--out", "mine")
    write_table(Path("mine/dev.csv"), ["text"], [["precious"]])
    assert refused(cli(*command), "--force")
    assert [path.name for path in Path("mine").iterdir()] == ["dev.csv"]
    assert cli(*command, "--force").code == 0 and prepared("mine") == HATEXPLAIN
    assert "precious" in Path("mine/dev.backup-1.csv").read_text()
    assert refused(cli("data", "moji", "--from", "mine", "--out", "mine", "--force"), "the source")


def test_wrong_names_and_paths(cli):
    assert refused(cli("data", "bio"), "Did you mean 'bios'?")
    assert refused(cli("data", "bios", "--from", "nowhere"), "nowhere does not exist")
    assert refused(cli("data", "bios", "--from", "."), "no Parquet, JSON or CSV file")
    assert refused(cli("data", "hatexplain", "--from", "."), "dataset.json is missing")


def test_bios_has_eight_professions_and_500_test_rows_a_cell(cli):
    write_bios_folder(test_copies=520)
    ran = cli("data", "bios", "--from", "bios-hub")

    splits = prepared("bios")
    cells = [(job, gender) for job in PROFESSIONS.values() for gender in ("male", "female")]
    for split, size in {"train": 5, "dev": 1, "test": 500}.items():
        assert cell_sizes(splits[split]) == dict.fromkeys(cells, size)
        assert len({row[0] for row in splits[split]}) == 16 * size
        for _, text, label, group in splits[split]:
            job, gender = map(int, text.split()[-1].split("/"))
            assert (label, group) == (PROFESSIONS[job], ("male", "female")[gender])
            assert f" in {split}-" in text
    assert "Warning" not in ran.stderr


def test_a_seed_settles_the_rows_drawn(cli, monkeypatch):
    monkeypatch.setattr(benchmarks, "_BIOS_TEST_ROWS_PER_CELL", 2)
    write_bios_folder(test_copies=6)
    write_moji(dict.fromkeys([(0, 0), (0, 1), (1, 0), (1, 1)], 20))
    for name in ("bios", "moji"):
        for out, seed in (("a", 0), ("b", 0), ("c", 1)):
            cli("data", name, "--from", f"{name}-hub", "--out", f"{name}/{out}", "--seed", seed)
        assert prepared(f"{name}/a") == prepared(f"{name}/b") != prepared(f"{name}/c")


def test_one_bios_file_is_split_with_warnings_and_no_padding(cli):
    write_bios("all.parquet", 10)
    ran = cli("data", "bios", "--from", "all.parquet")
    texts = [row[1] for rows in prepared("bios").values() for row in rows]
    assert len(texts) == len(set(texts)) == 160
    assert "split at random" in ran.stderr and "fewer than 500 rows" in ran.stderr


@pytest.mark.parametrize(
    ("columns", "row", "message"),
    [
        (("bio", "profession", "gender"), ("a", 2, 0), "has no column 'hard_text'"),
        (("hard_text", "profession", "gender"), ("a", 28, 0), "row 1: 'profession' is '28'"),
        (("hard_text", "profession", "gender"), ("a", 2, None), "row 1: 'gender' is ''"),
    ],
)
def test_malformed_bios_rows_are_named(cli, columns, row, message):
    write_parquet("all.parquet", columns, [row])
    assert refused(cli("data", "bios", "--from", "all.parquet"), message)


def test_damaged_and_missing_parts_are_named(cli):
    write_bios_folder()
    dev, _, _, train = sorted(Path("bios-hub/data").iterdir())
    dev.write_bytes(dev.read_bytes()[:-20])
    assert refused(cli("data", "bios", "--from", "bios-hub"), f"{dev} is a damaged Parquet")
    dev.unlink()
    assert refused(cli("data", "bios", "--from", "bios-hub"), "no file for dev")
    train.unlink()
    assert refused(cli("data", "bios", "--from", "bios-hub"), "one of 2 parts")


def test_moji_is_dealt_evenly_and_no_text_is_used_twice(cli, monkeypatch):
    monkeypatch.setattr(benchmarks, "_MOJI_ROWS_PER_CELL", {"train": 40, "dev": 2, "test": 3})
    copies = [(f"TWEET {n}  0/0", 1, 1) for n in range(30)] + [(" ", 0, 0), (None, 0, 0)]
    write_moji({(0, 0): 30, (0, 1): 60, (1, 0): 50, (1, 1): 45}, extra=copies)

    ran = cli("data", "moji", "--from", "moji-hub")

    splits = prepared("moji")
    cells = [("sad", "AAE"), ("sad", "SAE"), ("happy", "AAE"), ("happy", "SAE")]
    assert [[cell_sizes(splits[split])[cell] for cell in cells] for split in SPLITS] == [
        [25, 40, 40, 40],
        [2, 2, 2, 2],
        [3, 3, 3, 3],
    ]
    rows = [row for split in SPLITS for row in splits[split]]
    assert len({row[0] for row in rows}) == len({row[1] for row in rows}) == len(rows)
    assert {(row[1][-3:], row[2:]) for row in rows} == set(
        zip(["0/0", "0/1", "1/0", "1/1"], cells, strict=True)
    )
    assert "sad × AAE, with 25" in ran.stderr and "codes cannot be checked" in ran.stderr


@pytest.mark.parametrize(
    ("sizes", "sad_aae"),
    [
        ((4, 65, 7, 147), "0/0"),
        ((7, 147, 4, 65), "1/0"),
        ((147, 7, 65, 4), "1/1"),
        ((5, 64, 7, 147), None),
    ],
)
def test_the_cards_totals_settle_what_mojis_codes_mean(cli, monkeypatch, sizes, sad_aae):
    totals = {cell: total // 10_000 for cell, total in benchmarks._MOJI_CARD_TOTALS.items()}
    monkeypatch.setattr(benchmarks, "_MOJI_CARD_TOTALS", totals)
    write_moji(dict(zip([(0, 0), (0, 1), (1, 0), (1, 1)], sizes, strict=True)))

    ran = cli("data", "moji", "--from", "moji-hub")

    if sad_aae is None:
        assert refused(ran, "does not have the totals")
    else:
        train = prepared("moji")["train"]
        assert {row[1][-3:] for row in train if row[2:] == ("sad", "AAE")} == {sad_aae}
        assert ("The card's totals show" in ran.stderr) == (sad_aae != "0/0")


@pytest.mark.parametrize("configured", [False, True])
def test_the_commands_that_it_prints_work(cli, monkeypatch, configured):
    monkeypatch.setattr("fairshot._baselines.find_embedder", lambda name: FakeEmbedder())
    if configured:
        Path("fairshot.toml").touch()
    write_bios_folder()
    printed = cli("data", "bios", "--from", "bios-hub", "--out", "my data").stdout
    lines = [line for line in printed.splitlines() if line.startswith("    fairshot ")]
    init, evaluate, baseline = (shlex.split(line.replace("\\", "/"))[1:] for line in lines)
    assert (cli(*init).code, cli(*baseline).code, evaluate[:2]) == (0, 0, ["eval", "bios"])


class Files(BaseHTTPRequestHandler):
    """Serves `server.files`, with the headers that the hub's client looks for."""

    def do_HEAD(self):
        path = urlsplit(self.path).path
        self.server.asked.append(path)
        content = self.server.files.get(path, b"")
        self.send_response(200 if path in self.server.files else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return content[: self.server.cut_at]

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.asked, server.cut_at = {}, [], None
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(sources, "GITHUB_FILES", url)
        hub = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in hub.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_hatexplain_is_downloaded_once_and_only_a_whole_download_is_kept(cli, server):
    assert refused(cli("data", "hatexplain"), "(HTTP 404)")
    server.files = {f"{GITHUB}/{it.name}": it.read_bytes() for it in write_hatexplain().iterdir()}
    server.cut_at = 100
    assert refused(cli("data", "hatexplain"), "--from PATH")

    server.cut_at = None
    assert cli("data", "hatexplain").code == 0
    server.asked.clear()
    assert cli("data", "hatexplain", "--out", "again").code == 0
    assert prepared("hatexplain") == prepared("again") == HATEXPLAIN and not server.asked


def test_a_hub_data_sets_parquet_files_are_listed_and_downloaded_once(cli, server):
    def list_files(names):
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
        server.files["/api/datasets/LabHC/bias_in_bios/tree/main"] = json.dumps(listing).encode()

    assert refused(cli("data", "bios"), "Cannot download the data set LabHC/bias_in_bios")
    list_files(["README.md"])
    assert refused(cli("data", "bios"), "has no Parquet files")

    write_bios_folder()
    files = {f"data/{path.name}": path.read_bytes() for path in Path("bios-hub/data").iterdir()}
    list_files(["README.md", *files])
    for name, content in files.items():
        server.files[f"/datasets/LabHC/bias_in_bios/resolve/main/{name}"] = content
    assert cli("data", "bios").code == 0

    server.asked.clear()
    cli("data", "bios", "--out", "again")
    cli("data", "bios", "--out", "local", "--from", "bios-hub")
    assert prepared("bios") == prepared("again") == prepared("local") and not server.asked
