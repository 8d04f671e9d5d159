"""Seeded inputs for an HPA, crowded around the places where its arithmetic turns."""

import random
from dataclasses import dataclass

API_VERSION, KIND, PLURAL = "test.gpuhpa.dev/v1", "StillTarget", "stilltargets"
# Longer than any test, so that no outcome depends on when a sync happens.
FOREVER = 1800

# A scale target that nothing acts on: its pods and status stay as a test leaves them.
STILL_TARGET_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"{PLURAL}.test.gpuhpa.dev"},
    "spec": {
        "group": "test.gpuhpa.dev",
        "names": {"kind": KIND, "plural": PLURAL},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "x-kubernetes-preserve-unknown-fields": True,
                    }
                },
                "subresources": {
                    "scale": {
                        "specReplicasPath": ".spec.replicas",
                        "statusReplicasPath": ".status.replicas",
                        "labelSelectorPath": ".status.selector",
                    }
                },
            }
        ],
    },
}


@dataclass
class PodCase:
    # ready, unready, missing, pending, failed or terminating
    state: str
    # In thousandths, and the same for utilization and power.
    value: int


@dataclass
class Case:
    name: str
    replicas: int
    status_replicas: int
    pods: list[PodCase]
    spec: dict

    @property
    def has_long_window(self):
        rules = self.spec.get("behavior", {}).values()
        return any(each["stabilizationWindowSeconds"] for each in rules)

    @property
    def has_default_policies(self):
        """Their period is 15 s, so only the first step is independent of timing."""
        return "behavior" in self.spec and "scaleUp" not in self.spec["behavior"]


def generate(count, seed):
    rng = random.Random(seed)
    cases = [_random_case(f"case-{index}", rng) for index in range(count - 1)]
    # In doubles 14/25 * 25 is a hair over 14, so the controller asks for 15.
    spec = _spec("rounding", [_metric("rounding", "Pods", 25_000)], 1, 40)
    return [*cases, Case("rounding", 25, 25, [PodCase("ready", 14_000)] * 25, spec)]


def _random_case(name, rng):
    form = rng.choice(["Pods", "Pods", "Pods", "Value", "AverageValue"])
    states = ["ready"] * rng.choice([1, 1, 2, 2, 3, 4])
    if rng.random() < 0.5:
        odd = ["pending", "pending", "missing", "missing", "unready", "failed", "terminating"]
        states += rng.choices(odd, k=rng.randint(1, 2))
    if rng.random() < 0.04:
        states = rng.choices(["pending", "missing", "unready"], k=rng.randint(0, 2))
    replicas = max(len(states) + rng.choice([0, 0, 0, 0, -1, 1, 4]), int(rng.random() > 0.2))
    status_replicas = rng.choice([replicas, len(states)])
    target = rng.choice([10_000, 20_000, 33_333, 45_500, 50_000, 70_000, 90_000])

    measured = sum(state in ("ready", "unready") for state in states) or 1
    # Aim the first pass, or the second with its stand-in values, at an edge or a whole count.
    spread_over = status_replicas if form == "AverageValue" else rng.choice([measured, len(states)])
    ratio = rng.choice(
        [0.9, 0.9, 1.1, 1.1, 1.0, 0.5, 2.0, 0.0, *(rng.uniform(0, 4) for _ in "abc")]
    )
    mean = round(target * ratio * spread_over / measured) + rng.choice([-1, 0, 0, 1])
    pods = [
        PodCase(state, min(max(mean + rng.choice([0, 0, 0, 0, 1, -1]), 0), 100_000))
        for state in states
    ]

    metrics = [_metric(name, form, target)]
    if rng.random() < 0.2:
        second = _metric(name, rng.choice(["Pods", "Value"]), rng.randrange(20_000, 90_000))
        # No GPU here reports it, so this metric fails.
        failing = _metric(name, "Pods", 50_000, "gpu_sm_activity")
        metrics.append(rng.choice([second, failing]))
    low = rng.choice([1, 1, 1, 1, 1, 2, 3])
    spec = _spec(name, metrics, low, rng.choice([40, 40, 40, low + 1, low + 4]))
    if rng.random() < 0.6:
        spec["behavior"] = {"scaleDown": _rules(rng)}
        if rng.random() < 0.7:
            spec["behavior"]["scaleUp"] = _rules(rng)
    return Case(name, replicas, status_replicas, pods, spec)


def _spec(name, metrics, low, high):
    target = {"apiVersion": API_VERSION, "kind": KIND, "name": name}
    return {"scaleTargetRef": target, "minReplicas": low, "maxReplicas": high, "metrics": metrics}


def _metric(name, form, target, series="gpu_utilization"):
    average = {"type": "AverageValue", "averageValue": f"{target}m"}
    if form == "Pods":
        return {"type": "Pods", "pods": {"metric": {"name": series}, "target": average}}
    body = {
        "describedObject": {"apiVersion": API_VERSION, "kind": KIND, "name": name},
        "metric": {"name": series if form == "Value" else "gpu_power_watts"},
        "target": {"type": "Value", "value": f"{target}m"} if form == "Value" else average,
    }
    return {"type": "Object", "object": body}


def _rules(rng):
    policies = [
        {"type": "Pods", "value": rng.choice([1, 2, 30]), "periodSeconds": FOREVER},
        {"type": "Percent", "value": rng.choice([10, 30, 50, 100]), "periodSeconds": FOREVER},
    ]
    return {
        "stabilizationWindowSeconds": FOREVER if rng.random() < 0.1 else 0,
        "selectPolicy": rng.choice(["Max"] * 6 + ["Min"] * 3 + ["Disabled"]),
        "policies": rng.sample(policies, rng.randint(1, 2)),
    }
