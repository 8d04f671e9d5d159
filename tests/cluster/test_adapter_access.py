"""Delegated authentication and authorization, against the real API server's reviews."""

import asyncio
import json

import aiohttp
import pytest

from gpuhpa_sandbox.control_plane.credentials import Authority
from gpuhpa_sandbox.control_plane.plane import FRONT_PROXY_NAME
from tests.support.adapter import CUSTOM, EXTERNAL, direct_adapter
from tests.support.waiting import eventually

FORGED = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
# No pod matches, so this is what a permitted request gets.
PERMITTED = 404


def pods_in(namespace):
    return f"{CUSTOM}/namespaces/{namespace}/pods/*/gpu_utilization"


@pytest.fixture(scope="module")
async def adapter(control_plane):
    await control_plane.create_namespace("team-a")
    rule = {"apiGroups": ["custom.metrics.k8s.io"], "resources": ["*"], "verbs": ["get"]}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": [rule]}
    await control_plane.apply(role | {"metadata": {"name": "read", "namespace": "team-a"}})
    await control_plane.kubectl(
        *("create", "rolebinding", "read", "--role=read", "--namespace=team-a"),
        *("--user=alice", "--group=a,b", "--serviceaccount=team-a:robot"),
    )
    async with direct_adapter(control_plane, "--namespace=team-a") as adapter:
        yield adapter


async def code_of(adapter, path, tls, headers=None):
    return (await adapter.ask(path, tls=tls, headers=headers))[0]


async def test_the_front_proxy_names_the_user(adapter):
    assert await code_of(adapter, pods_in("x"), adapter.front_proxy, FORGED) == PERMITTED
    assert await code_of(adapter, pods_in("x"), adapter.front_proxy) == 401


async def test_forged_headers_get_nowhere_with_no_certificate(adapter):
    code, body = await adapter.ask(pods_in("x"), tls=adapter.anonymous, headers=FORGED)
    assert code == 403
    assert 'User "system:anonymous"' in body["message"]
    assert await code_of(adapter, "/metrics", adapter.anonymous, FORGED) == 403


async def test_forged_headers_get_nowhere_with_a_disallowed_name(adapter, control_plane):
    tls = adapter.tls(control_plane.front_proxy_ca.issue("someone-else"))
    assert await code_of(adapter, pods_in("x"), tls, FORGED) == 401


async def test_forged_headers_get_nowhere_with_the_ordinary_client_ca(adapter, control_plane):
    tls = adapter.tls(control_plane.cluster_ca.issue(FRONT_PROXY_NAME))
    code, body = await adapter.ask(pods_in("x"), tls=tls, headers=FORGED)
    assert code == 403
    assert f'User "{FRONT_PROXY_NAME}"' in body["message"]


async def test_a_ca_that_only_shares_the_front_proxys_name_is_refused(adapter, tmp_path):
    tls = adapter.tls(Authority("front-proxy-ca", tmp_path).issue(FRONT_PROXY_NAME))
    with pytest.raises(aiohttp.ClientError):
        await adapter.ask(pods_in("x"), tls=tls, headers=FORGED)


@pytest.mark.parametrize("way", ["proxy", "proxy-group", "certificate", "token"])
async def test_a_user_limited_to_one_namespace_cannot_read_another(adapter, control_plane, way):
    token = await control_plane.token_for("team-a", "robot")
    credentials = {
        "proxy": (adapter.front_proxy, {"X-Remote-User": "alice", "X-Remote-Extra-a%2fb": "c"}),
        "proxy-group": (adapter.front_proxy, {"X-Remote-User": "bob", "X-Remote-Group": "a,b"}),
        "certificate": (adapter.tls(control_plane.cluster_ca.issue("alice")), None),
        "token": (adapter.anonymous, {"Authorization": f"Bearer {token}"}),
    }[way]
    expected = {
        pods_in("team-a"): PERMITTED,
        f"{CUSTOM}/namespaces/team-a/metrics/gpu_count": PERMITTED,
        CUSTOM: 200,
        pods_in("team-b"): 403,
        f"{CUSTOM}/namespaces/team-b/metrics/gpu_count": 403,
        f"{CUSTOM}/namespaces/team-b/gpu_count": 403,
        f"{CUSTOM}/namespaces/*/metrics/gpu_count": 403,
        f"{CUSTOM}/nodes/*/gpu_count": 403,
        f"{EXTERNAL}/namespaces/team-a/gpu_count": 403,
        f"{CUSTOM}/namespaces/team-a/namespaces/team-b/gpu_count": 400,
        f"{CUSTOM}/namespaces/team-a/nodes/*/gpu_count": 400,
    }
    assert {path: await code_of(adapter, path, *credentials) for path in expected} == expected


async def test_a_bad_token_is_unauthorized(adapter):
    headers = {"Authorization": "Bearer nonsense"}
    assert await code_of(adapter, CUSTOM, adapter.anonymous, headers) == 401


async def test_discovery_needs_no_exporter_and_no_group(adapter):
    headers = {"X-Remote-User": "in-no-group"}
    code, body = await adapter.ask(CUSTOM, tls=adapter.front_proxy, headers=headers)
    assert code == 200
    assert "pods/gpu_utilization" in [entry["name"] for entry in body["resources"]]


async def test_front_proxy_trust_is_reloaded_live_and_on_open_connections(adapter, kube, tmp_path):
    authority = Authority("second-proxy-ca", tmp_path)
    tls = adapter.tls(authority.issue("second-proxy"))
    original = (await kube.get(CONFIG_MAP))["data"]
    with_ca = original["requestheader-client-ca-file"] + authority.certificate.read_text()
    with_name = json.dumps([FRONT_PROXY_NAME, "second-proxy"])

    async def becomes(code, change):
        async def answers():
            try:
                return await code_of(adapter, pods_in("x"), tls, FORGED) == code
            except aiohttp.ClientError:
                return False

        await kube.patch(CONFIG_MAP, {"data": original | change})
        await eventually(answers)

    try:
        await becomes(401, {"requestheader-client-ca-file": with_ca})
        both = {"requestheader-client-ca-file": with_ca, "requestheader-allowed-names": with_name}
        await becomes(PERMITTED, both)
        # A new handshake would fail, so a 401 can only come on the connection that is still open.
        await becomes(401, {"requestheader-allowed-names": with_name})
    finally:
        await kube.patch(CONFIG_MAP, {"data": original})


async def test_an_adapter_with_too_few_rights_fails_closed_and_says_why(control_plane):
    await control_plane.kubectl(
        *("create", "rolebinding", "powerless", "--namespace=kube-system", "--user=powerless"),
        "--role=extension-apiserver-authentication-reader",
    )
    kubeconfig = control_plane.kubeconfig_for("powerless")
    async with direct_adapter(control_plane, kubeconfig=kubeconfig, wait_for="/livez") as adapter:

        async def only_pods_are_missing():
            _, text = await adapter.ask("/readyz", tls=adapter.anonymous)
            return "pods is forbidden" in text and "authentication" not in text

        await eventually(only_pods_are_missing)
        headers = {"X-Remote-User": "alice"}
        code, body = await adapter.ask(pods_in("team-a"), tls=adapter.front_proxy, headers=headers)
        assert (code, "SubjectAccessReview failed" in body["message"]) == (500, True)
        code, body = await adapter.ask(pods_in("team-a"))
        assert (code, "pods is forbidden" in body["message"]) == (503, True)
        aggregator = {"X-Remote-User": "system:kube-aggregator"}
        assert await code_of(adapter, CUSTOM, adapter.front_proxy, aggregator) == 200
        for path in (pods_in("team-a"), "/metrics"):
            assert await code_of(adapter, path, adapter.front_proxy, aggregator) == 500


async def test_a_bad_certificate_file_keeps_the_last_good_one_in_service(adapter, control_plane):
    async def served_certificate():
        _, writer = await asyncio.open_connection("127.0.0.1", adapter.port, ssl=adapter.anonymous)
        writer.close()
        return writer.get_extra_info("peercert")["serialNumber"]

    first = await served_certificate()
    renewed = control_plane.cluster_ca.issue("renewed", hosts=["127.0.0.1"])
    adapter.files.certificate.write_bytes(renewed.certificate.read_bytes())
    cause = "the private key does not match the certificate; keeping the last good one"
    await eventually(lambda: cause in adapter.process.log.read_text())
    assert await served_certificate() == first

    async def is_renewed():
        return await served_certificate() != first

    adapter.files.key.write_bytes(renewed.key.read_bytes())
    await eventually(is_renewed)
