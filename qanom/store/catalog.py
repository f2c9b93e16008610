"""Which segment holds which circuits."""

from __future__ import annotations

import copy
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from qanom.errors import DamagedRunError
from qanom.records import Plan
from qanom.store.base import Store
from qanom.store.segments import SegmentHeader, read_header


@dataclass(frozen=True)
class Match:
    """Circuits of a plan (items × settings) that a segment holds (at rows × columns)."""

    header: SegmentHeader
    items: np.ndarray
    settings: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


class Catalog:
    """An index, by item key, over one experiment's segments."""

    def __init__(self, store: Store, experiment: str) -> None:
        self.store, self.experiment = store, experiment
        self.headers: list[SegmentHeader] = []
        self.damaged: dict[str, DamagedRunError] = {}
        self.job_ids: set[str] = set()
        self._known: set[str] = set()
        self._lock = threading.RLock()  # a kernel's clones share the catalog
        self._n_indexed = 0
        # Sorted (keys, places), each at least twice the next, so adding and finding stay cheap.
        self._levels: list[tuple[np.ndarray, np.ndarray]] = []
        self._latest: tuple[Any, Any, int, list[Match]] = (lambda: None, None, 0, [])

    def over(self, store: Store) -> Catalog:
        """A copy, for a copy of the store."""
        with self._lock:
            other = copy.copy(self)
            other.headers, other._known = list(self.headers), set(self._known)
            other.store, other._levels, other.job_ids = store, list(self._levels), set(self.job_ids)
        return other

    def refresh(self) -> None:
        """Take in the segments that have appeared since the last call."""
        with self._lock:
            names, damaged = self.store.names("segments", f"{self.experiment}-"), {}
            if not self._known.issubset(names):  # one was set aside
                self.headers, self._known, self._n_indexed, self._levels = [], set(), 0, []
                self.job_ids = set()
            self.store.verify([name for name in names if name not in self._known])
            for name in names:
                if name not in self._known:
                    try:
                        self.add(read_header(self.store, name))
                    except DamagedRunError as error:
                        damaged[name] = error
            self.damaged = damaged

    def add(self, header: SegmentHeader) -> None:
        with self._lock:
            if header.name not in self._known:
                self.headers.append(header)
                self._known.add(header.name)
                self.job_ids.add(header.description["job_id"])

    def _index_new_segments(self) -> None:
        fresh = list(enumerate(self.headers[self._n_indexed :], self._n_indexed))
        if not fresh:
            return
        self._n_indexed = len(self.headers)
        keys = np.concatenate([header.keys for _, header in fresh])
        places = np.concatenate([(n << 32) + np.arange(len(header.keys)) for n, header in fresh])
        while self._levels and len(self._levels[-1][0]) < 2 * len(keys):
            older_keys, older_places = self._levels.pop()
            keys, places = np.append(older_keys, keys), np.append(older_places, places)
        order = np.argsort(keys)
        self._levels.append((keys[order], places[order]))

    def find(self, plan: Plan) -> list[Match]:
        """Every segment that holds some of the plan's circuits, earliest shots first."""
        with self._lock:
            self._index_new_segments()
            levels, headers = list(self._levels), self.headers
        if not levels:
            return []
        # A plan is looked up when it is scheduled, under the lock, and when it is read.
        asked, known, count, matches = self._latest
        if not (asked() is plan and known is headers and count == len(headers)):
            count, matches = len(headers), self._matches(plan, levels, headers)
            self._latest = weakref.ref(plan), headers, count, matches
        return list(matches)

    @staticmethod
    def _matches(
        plan: Plan, levels: list[tuple[np.ndarray, np.ndarray]], headers: list[SegmentHeader]
    ) -> list[Match]:
        by_key = np.argsort(plan.keys)
        wanted, found = plan.keys[by_key], []
        for keys, places in levels:
            first = np.searchsorted(keys, wanted)
            count = np.searchsorted(keys, wanted, side="right") - first
            within = np.arange(count.sum()) - np.repeat(np.cumsum(count) - count, count)
            found.append([np.repeat(by_key, count), places[np.repeat(first, count) + within]])
        items, places = np.hstack(found)
        order = np.argsort(places)
        items, places = items[order], places[order]
        numbers, starts = np.unique(places >> 32, return_index=True)
        matches = []
        for number, start, stop in zip(numbers, starts, [*starts[1:], None], strict=False):
            header = headers[number]
            _, settings, columns = np.intersect1d(plan.settings, header.settings, True, True)
            if len(settings):
                rows = places[start:stop] & 0xFFFFFFFF
                matches.append(Match(header, items[start:stop], settings, rows, columns))
        return sorted(matches, key=lambda match: match.header.first_shot)
