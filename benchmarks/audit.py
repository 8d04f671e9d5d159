"""kube-apiserver's own record of the calls that one user makes."""

import json
from collections import Counter


class Audit:
    def __init__(self, plane, user):
        self._plane = plane
        self._user = user
        self._log = plane.directory / "audit.log"

    async def start(self):
        rule = {"level": "Metadata", "users": [self._user], "omitStages": ["RequestReceived"]}
        policy = self._plane.directory / "audit-policy.json"
        policy.write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]})
        )
        self._plane.api_server.kill()
        self._plane.api_server.start(
            f"--audit-policy-file={policy}", f"--audit-log-path={self._log}"
        )
        await self._plane.wait_until_ready()

    def calls(self):
        """How many there have been, by verb and resource."""
        events = [json.loads(line) for line in self._log.read_text().splitlines()]
        # A watch is logged when it starts and again when it ends.
        distinct = {event["auditID"]: event for event in events}.values()
        return Counter(
            (event["verb"], event.get("objectRef", {}).get("resource")) for event in distinct
        )
