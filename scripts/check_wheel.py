"""Build the wheel, install it outside the checkout, and check an evaluation that it runs.

    python scripts/check_wheel.py

The tests run on an editable install, so they cannot tell that the wheel lacks a file. Run this
with the Python of `.venv`, whose dependencies it borrows. It needs no model.
"""

import csv
import json
import os
import subprocess
import sys
import sysconfig
import threading
import tomllib
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent

CONFIG = """
[backends.main]
model = "scripted"
base_url = "{url}"

[tasks.tickets]
pool = '{pool}'
retrieval = "lexical"
template = "{{text}}"
"""

# The demo has 30 test tickets for each of 4 labels. The backend takes the 10 Spanish ones about
# billing for `account`, which gives billing an F1 of 40/50, and account one of 60/70.
MACRO_F1 = (40 / 50 + 60 / 70 + 1 + 1) / 4


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        site_packages, scripts = install(folder)
        check_files(site_packages)
        check_evaluation(scripts / "fairshot", site_packages / "fairshot" / "demo_data", folder)
    print("The wheel is complete, and its evaluation gave the expected figures.")


def install(folder: Path) -> tuple[Path, Path]:
    """Install the wheel in a new environment, and return its folders of packages and scripts."""
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT, cwd=folder)
    [wheel] = folder.glob("*.whl")
    environment = folder / "venv"
    venv.create(environment, symlinks=os.name != "nt")
    pip = [sys.executable, "-m", "pip", "--python", environment, "--disable-pip-version-check"]
    run(*pip, "install", "--no-deps", "--no-index", wheel, cwd=folder)
    paths = sysconfig.get_paths("venv", vars={"base": environment, "platbase": environment})
    site_packages = Path(paths["purelib"])
    # This adds the dependencies but not their own .pth files, one of which leads to the checkout.
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")
    python = Path(paths["scripts"], "python")
    search_path = run(python, "-c", "import sys; print(*sys.path, sep='\\n')", cwd=folder)
    parents = {package.parent for package in packages()}
    expect("source folders on the path", parents & set(map(Path, search_path.splitlines())), set())
    return site_packages, Path(paths["scripts"])


def packages() -> list[Path]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    return [ROOT / package for package in wheel["packages"]]


def check_files(site_packages: Path) -> None:
    """Check that every file was installed, including the templates and the migrations."""
    files = [
        file.relative_to(package.parent)
        for package in packages()
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    ]
    expect("missing files", [file for file in files if not (site_packages / file).exists()], [])


def check_evaluation(fairshot: Path, demo: Path, folder: Path) -> None:
    with (demo / "test.csv").open(encoding="utf-8-sig", newline="") as file:
        answers = {
            row["text"]: "account"
            if (row["label"], row["group"]) == ("billing", "Spanish")
            else row["label"]
            for row in csv.DictReader(file)
        }
    with scripted_backend(answers) as url:
        config = CONFIG.format(url=url, pool=demo / "pool.csv")
        (folder / "fairshot.toml").write_text(config, encoding="utf-8")
        command = ["eval", "tickets", demo / "test.csv", "--out", "run", "--json"]
        [figures] = json.loads(run(fairshot, *command, cwd=folder))["runs"]
    expect("rows", figures["n"], 120)
    expect("macro-F1", round(figures["macro_f1"], 9), round(MACRO_F1, 9))
    expect("1-GAP", figures["one_minus_gap"], 0)
    expect("verdict", figures["verdict"], "exceeds-tolerance")
    report = (folder / "run" / "report.html").read_text(encoding="utf-8")
    expect("the report names the group", "Spanish" in report, True)


@contextmanager
def scripted_backend(answers: dict[str, str]) -> Iterator[str]:
    """Serve chat completions that look the last message up in `answers`, and yield the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            message = {"role": "assistant", "content": answers[request["messages"][-1]["content"]]}
            reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments: object) -> None:
            """Keep the requests out of the output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def run(*command: str | Path, cwd: Path) -> str:
    """Run a command without the variables that could point it at the checkout or at a project."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "FAIRSHOT_"))
    }
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}This failed: {' '.join(map(str, command))}")
    return done.stdout


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"The wheel is wrong. For {what}, expected {expected!r} and found {found!r}.")


if __name__ == "__main__":
    main()
