import csv

import pytest

from gpuhpa_exporter.attribution.cgroups import Cgroup, inspect_process, parse_cgroup
from tests.support.shared_data import read_shared

UID = "0a1b2c3d-0000-4000-8000-123456789abc"
SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
ID, NODE, HASH = "c" * 64, "d" * 64, "e" * 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"4:memory:/kubepods/burstable/pod{UID}/{ID}", (UID, ID)),
        (f"0::/kubepods.slice/kubepods-burstable.slice/{SLICE}/crio-{ID}.scope", (UID, ID)),
        (f"3:cpu:/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}", (UID, ID)),
        (f"0::/system.slice/docker-{NODE}.scope/kubelet/kubepods/pod{UID}/{ID}", (UID, ID)),
        (f"0::/../../{SLICE}/cri-containerd-{ID}.scope\n", (UID, ID)),
        (f"0::/../crio-{ID}.scope", (None, ID)),
        (f"0::/kubepods/pod{HASH}/{ID}", (HASH, ID)),
        (f"11:files:/\n2:cpu:/docker/{NODE}\n1:pids:/kubepods/pod{UID}/{ID}\n0::/", (UID, ID)),
        ("0::/podruntime.slice/containerd.service", (None, None)),
        ("", (None, None)),
    ],
)
def test_each_layout_gives_its_pod_and_container(text, expected):
    assert parse_cgroup(text) == Cgroup(*expected)


def test_every_collected_line_gives_its_pod():
    rows = list(csv.DictReader(read_shared("cgroups.tsv").splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        assert (parse_cgroup(row["line"]).pod_uid or "-") == row["expected_pod_uid"], row


def test_a_process_that_is_gone_is_unknown(tmp_path):
    assert inspect_process(tmp_path, 4242) is None
