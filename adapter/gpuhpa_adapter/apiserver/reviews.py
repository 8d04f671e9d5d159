"""The only calls that a request can cause: TokenReview and SubjectAccessReview."""

import asyncio
import logging
from typing import Any

import msgspec

from gpuhpa_adapter.apiserver.routes import Attributes
from gpuhpa_adapter.apiserver.trust import User
from gpuhpa_adapter.apitypes.status import ApiError
from gpuhpa_common.kube.client import KubeClient, KubeError
from gpuhpa_common.process import ProblemLog

log = logging.getLogger(__name__)

# Two attempts end well within one HPA period.
_ATTEMPT_SECONDS = 3.0
_PAUSE_BEFORE_RETRY = 0.2


class Reviews:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._problems = ProblemLog(log, "delegating to the API server")

    async def user_of(self, token: str) -> User | None:
        status = await self._create("authentication.k8s.io", "TokenReview", {"token": token})
        user = status.get("user") or {}
        if status.get("authenticated") is not True or not user.get("username"):
            return None
        extra = [(key, each) for key, values in user.get("extra", {}).items() for each in values]
        groups = tuple(user.get("groups", ()))
        return User(user["username"], groups, user.get("uid", ""), tuple(extra)).authenticated()

    async def allows(self, access: tuple[User, Attributes | str]) -> bool:
        user, target = access
        extra: dict[str, list[str]] = {}
        for key, value in user.extra:
            extra.setdefault(key, []).append(value)
        spec = {"user": user.name, "uid": user.uid, "groups": user.groups, "extra": extra}
        if isinstance(target, str):
            spec["nonResourceAttributes"] = {"path": target, "verb": "get"}
        else:
            spec["resourceAttributes"] = target._asdict()
        status = await self._create("authorization.k8s.io", "SubjectAccessReview", spec)
        return status.get("allowed") is True

    async def _create(self, group: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        path = f"/apis/{group}/v1/{kind.lower()}s"
        body = {"apiVersion": f"{group}/v1", "kind": kind, "spec": spec}
        for may_retry in (True, False):
            try:
                raw = await self._client.request("POST", path, body=body, deadline=_ATTEMPT_SECONDS)
            except KubeError as error:
                problem = error.message
                if not may_retry or 400 <= error.code < 429:
                    break
                await asyncio.sleep(_PAUSE_BEFORE_RETRY)
            else:
                self._problems.clear()
                return dict(msgspec.json.decode(raw).get("status") or {})
        self._problems.report(f"{kind} failed: {problem}")
        raise ApiError(500, f"refused, because the adapter's {kind} failed: {problem}")
