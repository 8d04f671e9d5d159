"""Rendering the chart into objects."""

import json
import tempfile

import yaml

from deploy.generate.helm import CHART, render

PLATFORMS = CHART.parent / "platforms"


class Rendering(list):
    """The objects; `rendering["Kind/name"]` finds one."""

    def __getitem__(self, key):
        [found] = [item for item in self if f"{item['kind']}/{item['metadata']['name']}" == key]
        return found

    def of_kind(self, kind):
        return [item for item in self if item["kind"] == kind]

    def pod(self, key):
        return self[key]["spec"]["template"]["spec"]

    def container(self, key):
        [container] = self.pod(key)["containers"]
        return container


def render_objects(helm, *options, **values):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(values, file)
        file.flush()
        text = render(helm, *options, "--values", file.name)
    return Rendering(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
