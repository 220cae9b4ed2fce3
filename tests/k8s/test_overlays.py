import json
import os
import shutil
import subprocess

import pytest
import yaml
from manifests import DEPLOYED, K8S, pod, render
from programs import needs

from sparelane_cli.stack.names import SERVICES

pytestmark = needs("kubectl", "kube-apiserver", "etcd", "tilt")

WORKLOADS = ("Deployment", "StatefulSet", "Job", "CronJob")
# Their definitions are not in the project. Give a folder of them to have these checked too.
CUSTOM = ("Cluster", "Certificate", "Issuer")
DEFINITIONS = os.environ.get("SPARELANE_CRDS")


def pods(objects):
    return {name: pod(each) for (kind, name), each in objects.items() if kind in WORKLOADS}


def needed(objects):
    """The Secrets and ConfigMaps that the pods name."""
    kinds = {"secretRef": "Secret", "secretKeyRef": "Secret", "secret": "Secret"}
    kinds |= {"configMapRef": "ConfigMap", "configMap": "ConfigMap"}

    def walk(value):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if key in kinds:
                yield kinds[key], inner.get("name") or inner["secretName"]
            elif isinstance(inner, dict | list):
                yield from walk(inner)

    return set(walk(pods(objects)))


@pytest.fixture(scope="module")
def kubectl(kubeconfig):
    def run(*arguments, given=()):
        """What it complains of."""
        options = "--kubeconfig", kubeconfig, "--cache-dir", kubeconfig.with_name("cache")
        command = "kubectl", *options, "--warnings-as-errors", *arguments
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(given)})
        done = subprocess.run(command, input=items, capture_output=True, text=True)
        assert bool(done.returncode) == bool(done.stderr), done.stderr
        return done.stderr

    if DEFINITIONS:
        run("apply", "--server-side", "-f", DEFINITIONS)
        assert run("wait", "--for=condition=Established", "crd", "--all") == ""
    return run


@pytest.mark.parametrize("overlay", ["production", "development"])
def test_the_api_server_takes_it_strictly_and_as_restricted(kubectl, overlay):
    def try_out(objects):
        return kubectl("create", "--validate=strict", "--dry-run=server", "-f-", given=objects)

    objects = dict(render(overlay))
    assert kubectl("apply", "-f-", given=[objects.pop(("Namespace", "sparelane"))]) == ""
    known = [each for (kind, _), each in objects.items() if DEFINITIONS or kind not in CUSTOM]
    assert try_out(known) == ""

    # The level is enforced only on pods. A StatefulSet adds its claims to them, as volumes.
    def as_pod(name, spec):
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
        spec = spec | {"volumes": [*spec.get("volumes", ()), claim]}
        metadata = {"name": name, "namespace": "sparelane"}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    assert try_out(as_pod(name, each["spec"]) for name, each in pods(objects).items()) == ""

    spec = pods(objects)["bills"]["spec"]
    assert "violates PodSecurity" in try_out([as_pod("root", spec | {"securityContext": {}})])
    assert "unknown field" in try_out([as_pod("typo", spec | {"nodeSelecter": {}})])


def test_each_service_is_whole_in_its_own_folder_and_holds_only_its_own_secrets():
    production = render("production")
    for name in DEPLOYED:
        own = {key: each for key, each in production.items() if key[1].split("-")[0] == name}
        assert {kind for kind, _ in own} == {
            *("Deployment", "Service", "Job", "CronJob", "PersistentVolumeClaim", "NetworkPolicy"),
            *("HorizontalPodAutoscaler", "PodDisruptionBudget", "Certificate", "Cluster"),
        }
        assert "NAME" not in json.dumps(list(own.values()))
        secrets = {name + end for end in ("", "-tls", "-db-app", "-db-ca")}
        secrets |= {"public-tls"} if name == "gateway" else set()
        assert {secret for kind, secret in needed(own) if kind == "Secret"} == secrets
    assert render(f"production/{name}") == own
    for template in pods(production).values():
        for container in template["spec"]["containers"]:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"]["memory"]


def test_one_services_tag_changes_nothing_else(tmp_path):
    path = shutil.copytree(K8S, tmp_path / "k8s") / "production" / "bills" / "kustomization.yaml"
    chosen = yaml.safe_load(path.read_text())
    chosen["images"][0]["newTag"] = "next"
    path.write_text(yaml.safe_dump(chosen))
    before, after = render("production"), render(path.parents[1])
    changed = {name for kind, name in after if after[kind, name] != before[kind, name]}
    assert changed == {"bills", "bills-migrate", "bills-archive"}


def test_tilt_evaluates_the_tiltfile_and_supplies_all_that_the_pods_need(kubeconfig, tmp_path):
    alone = {
        "KUBECONFIG": str(kubeconfig),
        "TILT_DEV_DIR": str(tmp_path),
        "TILT_DISABLE_ANALYTICS": "1",
        "DOCKER_HOST": f"unix://{tmp_path}/no-engine",
    }
    command = "tilt", "alpha", "tiltfile-result", "--", "--secrets", tmp_path / "secrets"
    done = subprocess.run(command, cwd=K8S.parent, env=os.environ | alone, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    resources = {each["Name"]: each for each in json.loads(done.stdout)["Manifests"]}

    texts = (each["DeployTarget"]["yaml"] for each in resources.values())
    objects = (each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader))
    applied = {(each["kind"], each["metadata"]["name"]) for each in objects}
    assert applied >= {*render("development"), *needed(render("development"))}

    def forwarded(name):
        forwards = resources[name]["DeployTarget"]["portForwardTemplateSpec"]["forwards"]
        return {each["containerPort"] for each in forwards}

    assert (forwarded("gateway"), forwarded("jaeger")) == ({8443, 50051}, {16686})
    for name in SERVICES:
        (image,) = resources[name]["ImageTargets"]
        synced = {each["containerPath"] for each in image["LiveUpdateSpec"]["syncs"]}
        assert synced == {"/app/libs", "/app/services"}
        assert f"{name}-migrate" in resources[name]["ResourceDependencies"]
