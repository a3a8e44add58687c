"""What the files in deploy/ assume of each other and of Fairshot. No container is run."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import yaml
from support.fleet import DEPLOY
from support.proxy import running

from fairshot._cli.serve import serve
from fairshot_core.config import EXAMPLE_MODEL

ROOT = DEPLOY.parent
RULE_TESTS = Path(__file__).with_name("rules_test.yml")
COMPOSE = (DEPLOY / "compose.yaml").read_text(encoding="utf-8")
DOCKERFILE = (DEPLOY / "Dockerfile").read_text(encoding="utf-8")


def read(path):
    return yaml.safe_load((DEPLOY / path).read_text(encoding="utf-8"))


@pytest.fixture
def pod():
    return read("kubernetes/base/deployment.yaml")["spec"]["template"]["spec"]


def test_the_rules_fire_when_they_should_and_not_before(promtool):
    ran = promtool("test", "rules", RULE_TESTS, RULE_TESTS.with_name("drift_test.yml"))
    assert ran.code == 0, ran.stdout + ran.stderr


def test_no_rule_looks_further_back_than_the_day_that_an_operators_prometheus_keeps():
    rules = [rule for group in read("prometheus/rules.yml")["groups"] for rule in group["rules"]]
    spans = {span for rule in rules for span in re.findall(r"\[(\d+)([a-z])", rule["expr"])}
    minutes = {"m": 1, "h": 60, "d": 24 * 60}
    assert max(int(number) * minutes[unit] for number, unit in spans) <= minutes["d"]


def test_prometheus_gets_a_key_that_opens_only_the_metrics(pod):
    environment = read("compose.yaml")["services"]["fairshot"]["environment"]
    given = [name for name, value in environment.items() if "FAIRSHOT_METRICS_KEY:" in value]
    assert given == ["FAIRSHOT_METRICS_KEYS"]
    [endpoint] = read("kubernetes/monitored/pod-monitor.yaml")["spec"]["podMetricsEndpoints"]
    [variable] = [each for each in pod["containers"][0]["env"] if each["name"] in given]
    secret = variable["valueFrom"]["secretKeyRef"]
    assert endpoint["authorization"]["credentials"].items() <= secret.items()


def test_the_pods_example_names_the_current_model():
    example = tomllib.loads((DEPLOY / "kubernetes/base/fairshot.toml").read_text(encoding="utf-8"))
    assert example["backends"]["main"]["model"] == EXAMPLE_MODEL


def test_prometheus_takes_its_configuration(promtool):
    ran = promtool("check", "config", "--syntax-only", DEPLOY / "prometheus" / "prometheus.yml")
    assert ran.code == 0, ran.stdout + ran.stderr


def test_every_alert_is_seen_firing_and_is_explained():
    rules = [rule for group in read("prometheus/rules.yml")["groups"] for rule in group["rules"]]
    alerts = {rule["alert"]: rule["labels"]["severity"] for rule in rules if "alert" in rule}
    checks = [check for test in read(RULE_TESTS)["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == set(alerts)
    page = (ROOT / "docs" / "monitoring.md").read_text(encoding="utf-8")
    assert dict(re.findall(r"(?m)^\| `(Fairshot\w+)` \| (\w+) \|", page)) == alerts


def test_the_image_is_built_from_all_the_package_needs_and_no_more():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    ignored = (ROOT / ".dockerignore").read_text(encoding="utf-8")
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {package.split("/")[0] for package in packages}
    needed |= {"pyproject.toml", "README.md", "LICENSE", "scripts/constraints.txt"}
    assert "*" in ignored.splitlines()
    assert set(re.findall(r"(?m)^!(.*)", ignored)) == needed
    extras = re.search(r"ARG EXTRAS=(.*)", DOCKERFILE)[1].split(",")
    assert set(extras) <= set(project["project"]["optional-dependencies"])


def test_the_image_and_the_pod_have_the_same_unprivileged_user(pod):
    [user] = re.findall(r"(?m)^USER (\d+)", DOCKERFILE)
    assert pod["securityContext"]["runAsUser"] == int(user) != 0


def test_the_containers_pass_flags_that_serve_has(pod):
    for command in (
        json.loads(re.search(r"(?m)^CMD (.*)", DOCKERFILE)[1]),
        yaml.safe_load(COMPOSE)["services"]["fairshot"]["command"],
        pod["containers"][0]["args"],
    ):
        flags = {word[2:].replace("-", "_") for word in command if word.startswith("--")}
        assert command[0] == "serve"
        assert "host" in flags
        assert flags <= set(serve.__annotations__) - {"no_auth"}


def test_compose_mounts_what_exists_and_asks_for_what_its_example_lists():
    mounted = re.findall(r"(?m)^ +- \./([^:]+):", COMPOSE)
    assert mounted
    assert [path for path in mounted if not (DEPLOY / path).exists()] == []
    example = (DEPLOY / "env.example").read_text(encoding="utf-8")
    assert set(re.findall(r"\$\{(\w+):\?", COMPOSE)) == set(re.findall(r"(?m)^(\w+)=$", example))
    ports = [
        port for it in read("compose.yaml")["services"].values() for port in it.get("ports", ())
    ]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}


@pytest.mark.models
def test_the_pods_example_starts_and_its_probes_need_no_key(pod, tmp_path, monkeypatch):
    for name in read("kubernetes/base/kustomization.yaml")["configMapGenerator"][0]["files"]:
        (tmp_path / name).write_bytes((DEPLOY / "kubernetes" / "base" / name).read_bytes())
    monkeypatch.setenv("FAIRSHOT_API_KEYS", "a-key")
    monkeypatch.setenv("OPENAI_API_KEY", "never sent")
    with running(tmp_path / "fairshot.toml") as proxy:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert proxy.http.get(pod["containers"][0][probe]["httpGet"]["path"]).status_code == 200
        assert proxy.http.get("/metrics").status_code == 401
