"""Turns the rows of successive scrapes of one dcgm-exporter into each device's values."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuhpa_common import profiling
from gpuhpa_common.catalogue import (
    BOARD_SERIES,
    MEMORY_USED_BYTES,
    SERIES_RANGES,
    SM_ACTIVITY,
    TENSOR_ACTIVITY,
    UTILIZATION,
    is_plausible,
)
from gpuhpa_common.dcgm import fields
from gpuhpa_common.dcgm.fields import FIELDS, DeviceKey
from gpuhpa_common.durations import format_duration

# Four of dcgm-exporter's default refreshes.
_FROZEN_AFTER = 120.0
_FROZEN = (
    f"dcgm-exporter has repeated the same values, energy counter included, for over "
    f"{format_duration(_FROZEN_AFTER)}; restart it"
)
_UNKNOWN_SCALE = (
    "DCGM_FI_DEV_GPU_UTIL_RATIO reads 1, which is 1% in DCGM 4.6 and 100% later; "
    "also export DCGM_FI_DEV_GPU_UTIL or DCGM_FI_DEV_FB_USED_BYTES"
)
_NOT_EXPORTED = "dcgm-exporter does not export it"
_OF_THE_CARD = BOARD_SERIES | {fields.ENERGY, fields.THROTTLE_MASK}
_SPLIT_BY_PROCESS = (UTILIZATION, MEMORY_USED_BYTES)


class Holder(NamedTuple):
    namespace: str
    pod: str
    container: str


class Row(NamedTuple):
    metric: str
    device: DeviceKey
    # The container that the row's labels name.
    holder: Holder | None
    value: float


@dataclass(slots=True)
class Snapshot:
    """One device in one scrape."""

    # By catalogue series. A value may be implausible; a placeholder is NaN.
    values: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    memory_total: int | None = None
    partitioned: bool = False
    holders: set[Holder] = field(default_factory=set)
    # Series to each holder's part, where dcgm-exporter splits it by process.
    shares: dict[str, dict[Holder, float]] = field(default_factory=dict)
    last_xid: int | None = None
    throttle_mask: int | None = None


# Quantity to the value in each row, by the holder that the row names.
_Quantities = dict[str, dict[Holder | None, float]]


class Interpreter:
    """Give it scrapes oldest first: some things can be told only from earlier ones."""

    def __init__(self) -> None:
        # What to multiply DCGM_FI_DEV_GPU_UTIL_RATIO by, once that is known.
        self._ratio_factor: int | None = None
        self._has_utilization: set[DeviceKey] = set()
        self._unchanged: dict[DeviceKey, tuple[float, list[float]]] = {}

    def read(self, rows: Iterable[Row], time: float) -> dict[DeviceKey, Snapshot]:
        devices: defaultdict[DeviceKey, _Quantities] = defaultdict(dict)
        snapshots: defaultdict[DeviceKey, Snapshot] = defaultdict(Snapshot)
        for metric, device, holder, value in rows:
            snapshot = snapshots[device]
            if holder:
                snapshot.holders.add(holder)
            if device.gpu_instance is not None:
                snapshots[DeviceKey(device.card)].partitioned = True
            if known := FIELDS.get(metric):
                self._learn_scale(metric, known.quantity, value)
                if device.gpu_instance is not None and known.quantity in _OF_THE_CARD:
                    device, holder = DeviceKey(device.card), None
                devices[device].setdefault(known.quantity, {})[holder] = known.convert(value)
        for device, snapshot in snapshots.items():
            self._fill(snapshot, device, devices[device], time)
        for device, snapshot in snapshots.items():
            snapshot.problem = snapshots[DeviceKey(device.card)].problem
        return dict(snapshots)

    def _learn_scale(self, metric: str, quantity: str, value: float) -> None:
        if quantity == fields.UTILIZATION_RATIO:
            if 0 < value < 1:
                self._ratio_factor = 100
            elif self._ratio_factor is None and 1 < value <= 100 and value == int(value):
                self._ratio_factor = 1
        elif fields.is_in_new_units(metric):
            self._ratio_factor = 100

    def _fill(self, snapshot: Snapshot, device: DeviceKey, rows: _Quantities, time: float) -> None:
        if UTILIZATION not in rows and (ratios := rows.get(fields.UTILIZATION_RATIO)):
            if self._ratio_factor is None and 1 in ratios.values():
                snapshot.absent[UTILIZATION] = _UNKNOWN_SCALE
            factor = self._ratio_factor or 100
            rows[UTILIZATION] = {holder: value * factor for holder, value in ratios.items()}
        values = {quantity: _of_the_device(by_holder) for quantity, by_holder in rows.items()}
        if self._is_frozen(device, values, time):
            snapshot.problem = _FROZEN
        self._choose_utilization(snapshot, device, values)
        for series in SERIES_RANGES:
            if snapshot.partitioned and series not in BOARD_SERIES:
                snapshot.absent[series] = "the card is divided into MIG instances"
            elif series not in values:
                snapshot.absent.setdefault(series, _NOT_EXPORTED)
            elif series not in snapshot.absent:
                snapshot.values[series] = values[series]
        snapshot.memory_total = _memory_total(values)
        snapshot.last_xid = _whole_number(values.get(fields.LAST_XID))
        snapshot.throttle_mask = _whole_number(values.get(fields.THROTTLE_MASK))
        if device.gpu_instance is None:
            snapshot.shares = _shares(rows, snapshot.values)

    def _choose_utilization(
        self, snapshot: Snapshot, device: DeviceKey, values: dict[str, float]
    ) -> None:
        engine = values.get(fields.ENGINE_ACTIVITY)
        if device.gpu_instance is not None:
            # Where an instance has this field at all, it is a false 0.
            values.pop(UTILIZATION, None)
            snapshot.absent.pop(UTILIZATION, None)
        if UTILIZATION in values:
            self._has_utilization.add(device)
            profiled = values.get(SM_ACTIVITY) if engine is None else engine
            if profiling.has_lapsed(values[UTILIZATION], profiled):
                snapshot.absent |= dict.fromkeys((SM_ACTIVITY, TENSOR_ACTIVITY), profiling.LAPSED)
        elif engine is not None and device not in self._has_utilization:
            # The two measures differ, so a device never changes from one to the other.
            values[UTILIZATION] = engine

    def _is_frozen(self, device: DeviceKey, values: dict[str, float], time: float) -> bool:
        """A powered GPU uses energy, so that counter never rests."""
        if not values.get(fields.ENERGY, 0) > 0:
            return False
        current = [value for _, value in sorted(values.items()) if not math.isnan(value)]
        since, before = self._unchanged.get(device, (time, current))
        since = since if before == current else time
        self._unchanged[device] = (since, current)
        return time - since > _FROZEN_AFTER


def _of_the_device(by_holder: dict[Holder | None, float]) -> float:
    """A device's value is repeated for each pod that holds it, and must not be added up."""
    if None in by_holder:
        return by_holder[None]
    distinct = set(by_holder.values())
    return distinct.pop() if len(distinct) == 1 else math.nan


def _shares(rows: _Quantities, values: dict[str, float]) -> dict[str, dict[Holder, float]]:
    """Pods' rows are parts only where the device has a row of its own beside them."""
    shares = {}
    for series in _SPLIT_BY_PROCESS:
        by_holder = rows.get(series, {})
        if len(by_holder) < 2 or None not in by_holder or series not in values:
            continue
        parts = {holder: value for holder, value in by_holder.items() if holder}
        # A process that dcgm-exporter cannot trace counts as 0, so the parts must roughly add up.
        slack = 10 if series == UTILIZATION else 2**30
        missing = values[series] - sum(parts.values())
        if missing <= max(slack, values[series] / 4):
            shares[series] = parts
    return shares


def _memory_total(values: dict[str, float]) -> int | None:
    total = values.get(fields.MEMORY_CAPACITY, math.nan)
    if not is_plausible(MEMORY_USED_BYTES, total):
        reserved = values.get(fields.MEMORY_RESERVED, 0)
        total = values.get(MEMORY_USED_BYTES, math.nan) + values.get(fields.MEMORY_FREE, math.nan)
        total += reserved if is_plausible(MEMORY_USED_BYTES, reserved) else 0
    return int(total) or None if is_plausible(MEMORY_USED_BYTES, total) else None


def _whole_number(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value < 2**31 else None
