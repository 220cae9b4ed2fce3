"""The Kubernetes manifests, as kustomize renders them."""

import subprocess
from functools import cache
from pathlib import Path

import yaml

from sparelane_cli.stack.names import SERVICES

K8S = Path(__file__).parents[1] / "k8s"
# In production.
DEPLOYED = [name for name in SERVICES if name != "sandbox"]


@cache
def render(folder):
    """The objects of a folder such as `production`, by kind and name. It needs kubectl."""
    done = subprocess.run(["kubectl", "kustomize", K8S / folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    objects = yaml.load_all(done.stdout, yaml.CSafeLoader)
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def pod(workload):
    """The pod template of a Deployment, StatefulSet, Job or CronJob."""
    spec = workload["spec"]
    return spec.get("jobTemplate", workload)["spec"]["template"]
