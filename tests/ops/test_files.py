"""What is in ops/ is validated here. No Kubernetes cluster runs it."""

import re

import kubernetes_validate
import pytest
import yaml
from fastapi.testclient import TestClient
from typer.main import get_command

from tests.support.processes import ROOT
from wavegraph import AsyncClient
from wavegraph.cli.app import app
from wavegraph.web.app import create_app

FOLDER = ROOT / "ops/kubernetes"
KUSTOMIZATION = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())
RESOURCES = {
    f"{each['kind']}/{each['metadata']['name']}": each
    for name in KUSTOMIZATION["resources"]
    for each in yaml.safe_load_all((FOLDER / name).read_text())
}
ROLES = ("api", "coordinator", "worker")
RULES = yaml.safe_load((ROOT / "ops/prometheus/rules.yml").read_text())["groups"][0]["rules"]


def pod(role):
    return RESOURCES[f"Deployment/wavegraph-{role}"]["spec"]["template"]


def container(role):
    [only] = pod(role)["spec"]["containers"]
    return only


def parse(command):
    """As the real command line would, which refuses an unknown flag."""
    program, name, *arguments = command
    assert program == "wavegraph"
    return get_command(app).commands[name].make_context(name, arguments).params


def test_the_rules_pass_their_unit_tests(promtool):
    promtool("check", "rules", "ops/prometheus/rules.yml")
    promtool("check", "config", "--syntax-only", "ops/prometheus/prometheus.yml")
    promtool("test", "rules", "ops/prometheus/rules_test.yml")


def test_each_alert_fires_in_a_test_and_has_its_section_in_the_runbook():
    tests = yaml.safe_load((ROOT / "ops/prometheus/rules_test.yml").read_text())["tests"]
    fired = {case["alertname"] for test in tests for case in test.get("alert_rule_test", []) if "exp_alerts" in case}
    sections = set(re.findall(r"^### (Wavegraph\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE))

    assert {rule["alert"] for rule in RULES if "alert" in rule} == fired == sections


@pytest.mark.parametrize("version", ["1.30", "1.37"])
def test_the_manifests_fit_their_schemas(version):
    assert {path.name for path in FOLDER.iterdir()} == {"kustomization.yaml", *KUSTOMIZATION["resources"]}
    for resource in RESOURCES.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_each_selector_finds_its_own_pods_and_no_others():
    for name, resource in RESOURCES.items():
        if selector := resource.get("spec", {}).get("selector"):
            wanted = selector.get("matchLabels", selector).items()
            assert [role for role in ROLES if wanted <= pod(role)["metadata"]["labels"].items()] == [name.split("-")[1]]


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_process_is_probed_for_its_own_role_and_never_restarted_for_it(role):
    parse(container(role)["command"])

    assert parse(container(role)["readinessProbe"]["exec"]["command"])["role"] == role
    assert not {"livenessProbe", "startupProbe"} & set(container(role))


def test_the_apis_probes_need_no_token_and_only_readiness_needs_redis(tmp_path):
    api = container("api")
    assert parse(api["command"])["port"] == api["ports"][0]["containerPort"]
    served = create_app(AsyncClient(f"unix://{tmp_path}/absent"), token="secret")
    kubelet = TestClient(served, base_url="http://10.1.2.3:8421")

    probes = [api[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]

    assert [kubelet.get(path).status_code for path in probes] == [200, 200, 503]


def test_a_worker_has_time_to_drain():
    grace = int(RESOURCES["ConfigMap/wavegraph"]["data"]["WAVEGRAPH_GRACE_SECONDS"])

    assert pod("worker")["spec"]["terminationGracePeriodSeconds"] >= grace + 10


def test_workers_are_scaled_on_a_recorded_metric_to_their_number_of_slots():
    [metric] = RESOURCES["HorizontalPodAutoscaler/wavegraph-worker"]["spec"]["metrics"]
    [offered] = yaml.safe_load((ROOT / "ops/prometheus/adapter.yml").read_text())["externalRules"]

    assert metric["external"]["metric"]["name"] == offered["name"]["as"]
    assert re.search(r'__name__="(.+?)"', offered["seriesQuery"])[1] in {rule.get("record") for rule in RULES}
    assert int(metric["external"]["target"]["averageValue"]) == parse(container("worker")["command"])["concurrency"]
    assert "replicas" not in RESOURCES["Deployment/wavegraph-worker"]["spec"]  # which each apply would put back
