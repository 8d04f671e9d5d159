import base64
from datetime import UTC, datetime, timedelta

import pytest

from gpuhpa_adapter.diagnose.doctor.api import check_certificates
from gpuhpa_common import pki
from tests.support.commands import codes

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def bundle(*ages_in_days):
    authorities = (
        pki.create_authority("ca", now=NOW - timedelta(age), lifetime=timedelta(730))
        for age in ages_in_days
    )
    return {"caBundle": base64.b64encode(b"".join(ca.certificate for ca in authorities)).decode()}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (bundle(100), []),
        (bundle(800, 1), []),
        (bundle(720), ["warning CertificateExpiring"]),
        (bundle(800), ["blocking CertificateInvalid"]),
        (bundle(-5), ["blocking CertificateInvalid"]),
        ({}, ["blocking CertificateInvalid"]),
        ({"insecureSkipTLSVerify": True}, ["warning TLSUnverified"]),
    ],
    ids=["sound", "rotating", "expiring", "expired", "not yet valid", "empty", "unverified"],
)
def test_the_ca_bundle(spec, expected):
    assert codes(check_certificates({"spec": spec}, NOW).findings) == expected
