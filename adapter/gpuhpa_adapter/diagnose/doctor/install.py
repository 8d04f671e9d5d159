"""All of doctor's checks, in the order in which a request meets them."""

from dataclasses import replace
from datetime import UTC, datetime

from gpuhpa_adapter.apitypes.values import CUSTOM_GROUP, EXTERNAL_GROUP
from gpuhpa_adapter.diagnose.access.objects import Json, Objects
from gpuhpa_adapter.diagnose.access.registration import check_registration
from gpuhpa_adapter.diagnose.doctor.api import check_certificates, check_request
from gpuhpa_adapter.diagnose.doctor.nodes import check_nodes, skipped_nodes
from gpuhpa_adapter.diagnose.doctor.permissions import check_adapter_rights, check_hpa_rights
from gpuhpa_adapter.diagnose.findings import Check, Code, Status, warning


async def check_install(objects: Objects, node_labels: str = "") -> list[Check]:
    registration, api_service = await check_registration(objects, CUSTOM_GROUP, must_be_gpuhpa=True)
    codes = {finding.code for finding in registration.findings}
    if codes & {Code.API_OWNED_BY_OTHER, Code.API_NOT_REGISTERED}:
        if external_only := await _check_external_only(objects, registration):
            return external_only
        # Its certificates and account are not gpuhpa's to judge.
        api_service = None
    if Code.REQUEST_FAILING in codes:
        request = Check("Request", "discovery fails", registration.findings)
        registration = Check(registration.name, registration.detail, skipped=registration.skipped)
    elif codes:
        request = Check("Request", "gpuhpa does not serve the API", skipped=True)
    else:
        request = await check_request(objects.client)

    if codes or request.status is Status.FAILED:
        nodes = skipped_nodes("the adapter does not answer")
    else:
        nodes = await check_nodes(objects, node_labels)
    return [registration, request, *await _check_trust(objects, api_service), *nodes]


async def _check_external_only(objects: Objects, custom: Check) -> list[Check] | None:
    """For an install that leaves the custom API to another adapter."""
    external, api_service = await check_registration(objects, EXTERNAL_GROUP, must_be_gpuhpa=True)
    if external.findings:
        return None
    (cause,) = custom.findings
    finding = warning(cause.code, cause.message, "Use metrics of type: External, which do work.")
    return [
        replace(external, findings=[finding]),
        Check("Request", "the external API's discovery is answered through the aggregator"),
        *await _check_trust(objects, api_service),
        *skipped_nodes("only the custom API serves nodes' metrics"),
    ]


async def _check_trust(objects: Objects, api_service: Json | None) -> list[Check]:
    certificates = Check("Certificates", "gpuhpa's APIService was not read", skipped=True)
    service = None
    if api_service:
        now = datetime.fromtimestamp(objects.client.server_time(), UTC)
        certificates = check_certificates(api_service, now)
        service = api_service["spec"].get("service")
    return [
        certificates,
        await check_hpa_rights(objects),
        await check_adapter_rights(objects, service),
    ]
