"""Divides the cluster among all jobs at once, so that no two are promised the same GPU."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpuhpa_adapter.training.planner.claims import Claims, Holding, Right
from gpuhpa_adapter.training.planner.ledger import Ledger
from gpuhpa_adapter.training.planner.view import Cluster, Job, PodShape, Waiting, gpus_in


@dataclass(frozen=True, slots=True)
class Demand:
    # Workers for which it may take GPUs from others.
    wanted: int
    # Workers that it may have if nobody wants the GPUs.
    allowed: int


@dataclass(frozen=True, slots=True)
class Share:
    workers: int
    # How many of them are placed or could start now. The rest wait for other pods to leave.
    available: int
    # Whom it loses placed workers to, if anyone.
    cut_by: Right | None
    out_of_quota: bool


@dataclass(frozen=True, slots=True)
class Division:
    shares: Mapping[str, Share]
    # The waiting work that could start now.
    has_room: frozenset[str]


def divide(cluster: Cluster, demands: Mapping[str, Demand]) -> Division:
    """Starts from where the workers are now and moves as few as it can, as each move is a restart.

    Waiting work and floors come first, by priority. Then jobs grow towards what they want, by
    priority and poorest first. What is still free becomes headroom.
    """
    ledger = Ledger(cluster)
    holdings = [
        _hold(ledger, job, order, demands[job.key].allowed)
        for order, job in enumerate(cluster.jobs)
    ]
    claims = Claims(ledger, holdings)
    has_room = _admit(ledger, claims, holdings, cluster.waiting)
    ranked = sorted(holdings, key=lambda holding: -holding.job.priority)
    tiers = [list(tier) for _, tier in itertools.groupby(ranked, lambda each: each.job.priority)]
    for tier in tiers:
        _grow(claims, {each: demands[each.job.key].wanted for each in tier}, by_right=True)
    for tier in tiers:
        _grow(claims, {each: demands[each.job.key].allowed for each in tier}, by_right=False)
    return Division({each.job.key: _share(each) for each in holdings}, has_room)


def divide_lazily(cluster: Cluster, demands: Mapping[str, Demand]) -> Division:
    """Puts off each fair-share cut until a peer's next step needs it, and then makes all of it.

    The HPA grows a job by a third or so at a time. Cutting as soon as the shares change would
    restart every large job at every arrival, to free GPUs that then stand empty.
    """
    final = divide(cluster, demands)
    cuts = ((job, final.shares[job.key].cut_by) for job in cluster.jobs)
    if not any(cut and cut.priority == job.priority for job, cut in cuts):
        return final
    modest = {}
    for job in cluster.jobs:
        demand, share = demands[job.key], final.shares[job.key]
        largest_step = math.ceil(job.size * 100 / job.target)
        modest[job.key] = Demand(
            wanted=min(demand.wanted, share.workers, largest_step),
            allowed=min(demand.allowed, max(job.size, share.workers)),
        )
    soon = divide(cluster, modest)
    shares = {
        key: min(share, final.shares[key], key=lambda each: each.workers) if share.cut_by else share
        for key, share in soon.shares.items()
    }
    return Division(shares, soon.has_room)


def count_fitting(cluster: Cluster, worker: Sequence[PodShape], most: int) -> int:
    """How many more workers of these pods fit in what is free, up to `most`."""
    ledger = Ledger(cluster)
    claims, needs = Claims(ledger, []), ledger.needs(worker)
    return next((count for count in range(most) if claims.claim(needs, None) is None), most)


def _hold(ledger: Ledger, job: Job, order: int, allowed: int) -> Holding:
    needs = ledger.needs(job.worker)
    placed = [list(map(ledger.node, names)) for names in job.placed]
    keep = min(max(job.size, job.floor), allowed)
    for nodes in placed[keep:]:
        for need, node in zip(needs, nodes, strict=True):
            ledger.release(need, node)
    if any(need.spread_by for need in needs):
        for nodes in placed:
            for need, node in zip(needs, nodes, strict=True):
                need.occupy(node)
    gpus = max(1, sum(gpus_in(shape.requests) for shape in job.worker))
    return Holding(job, order, needs, gpus, set(itertools.chain(*placed)), placed[:keep])


def _admit(
    ledger: Ledger, claims: Claims, holdings: Sequence[Holding], waiting: Sequence[Waiting]
) -> frozenset[str]:
    has_room = set()
    queue: list[Waiting | Holding] = [*waiting, *holdings]
    queue.sort(key=lambda each: -(each if isinstance(each, Waiting) else each.job).priority)
    for entry in queue:
        if isinstance(entry, Waiting):
            if claims.claim(ledger.needs(entry.pods), Right(entry.key, entry.priority)):
                has_room.add(entry.key)
            continue
        job = entry.job
        missing = max(0, job.floor - entry.count)
        needs = entry.needs * missing + ledger.needs(job.companions)
        ready = claims.claim(needs, Right(job.key, job.priority, peers_keep=0))
        if ready is not None:
            entry.added += missing
            entry.ready += missing * ready
    return frozenset(has_room)


def _grow(claims: Claims, goals: Mapping[Holding, int], *, by_right: bool) -> None:
    def turn(holding: Holding) -> tuple[int, bool, int, Holding]:
        # On a tie, a worker that is already on its way beats a new one.
        count = holding.count
        return count * holding.gpus_per_worker, count >= holding.job.size, holding.order, holding

    queue = [turn(each) for each, goal in goals.items() if each.job.floor <= each.count < goal]
    heapq.heapify(queue)
    while queue:
        gpus, _, _, holding = heapq.heappop(queue)
        # A smaller cut would not clear the node that the cut was made for.
        if holding.cut_by is not None:
            continue
        ready = claims.claim(holding.needs, None)
        if ready is None and by_right:
            # A peer yields only if it stays at least as large, so no move is ever reversed.
            job = holding.job
            right = Right(job.key, job.priority, gpus + holding.gpus_per_worker)
            ready = claims.claim(holding.needs, right)
        if ready is not None:
            holding.added += 1
            holding.ready += ready
            if holding.count < goals[holding]:
                heapq.heappush(queue, turn(holding))


def _share(holding: Holding) -> Share:
    return Share(
        workers=holding.count,
        available=len(holding.kept) + holding.ready,
        cut_by=holding.cut_by,
        out_of_quota=any(need.exhausted_quota() for need in holding.needs),
    )
