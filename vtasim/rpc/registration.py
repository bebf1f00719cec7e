"""Keeps one device on offer at a tracker, through leases, lost clients and tracker restarts."""

from __future__ import annotations

import hmac
import logging
import secrets
import threading
import time
from typing import Callable

from vtasim.rpc.address import Address, reason
from vtasim.rpc.settings import ServerSettings
from vtasim.rpc.tracker_link import TrackerLink
from vtasim.rpc.tvm import Code, Garbled

HEARTBEAT_SECONDS = 0.5

log = logging.getLogger("vtasim.rpc")


class Registration:
    """One matchkey is valid at a time and opens one session, so no device is leased twice."""

    def __init__(
        self,
        tracker: Address,
        settings: ServerSettings,
        port: int,
        describe: Callable[[], dict[str, object]],
    ) -> None:
        self._tracker, self._describe = tracker, describe
        self._port = settings.advertised_port or port
        self._key, self._host = settings.key, settings.advertised_host
        self._claim_seconds = settings.handshake_seconds
        self._lock = threading.Lock()
        self._matchkey: str | None = None
        self._claimed = False
        self._news = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._stay_registered, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._news.set()
        self._thread.join(1.0)  # longer only if the tracker is frozen

    def claim(self, matchkey: str) -> bool:
        with self._lock:
            if not self._matchkey or not hmac.compare_digest(
                matchkey.encode(), self._matchkey.encode()
            ):
                return False
            self._matchkey, self._claimed = None, True
            return True

    def release(self) -> None:
        with self._lock:
            self._claimed = False
        self._news.set()

    def _stay_registered(self) -> None:
        complained = False
        while not self._stopping:
            try:
                link = TrackerLink(self._tracker)
                try:
                    log.info("registered as '%s' at tracker %s", self._key, self._tracker)
                    complained = False
                    self._keep_offering(link)
                finally:
                    link.close()
            except OSError as error:
                if not complained:
                    log.warning("tracker %s: %s; still trying", self._tracker, reason(error))
                complained = True
                self._news.wait(HEARTBEAT_SECONDS)
                self._news.clear()

    def _keep_offering(self, link: TrackerLink) -> None:
        told = None
        last_on_offer = None  # when the tracker was last seen to hold our matchkey
        while not self._stopping:
            info = {"key": f"server:{self._key}", "addr": [self._host, self._port]}
            if (described := self._describe()) != told:
                link.call(Code.UPDATE_INFO, {**info, **described})
                told = described
            overdue = not last_on_offer or time.monotonic() - last_on_offer > self._claim_seconds
            if matchkey := self._fresh_matchkey(replace=overdue):
                link.call(Code.PUT, self._key, [self._port, matchkey], self._host)
                last_on_offer = time.monotonic()
            self._news.wait(HEARTBEAT_SECONDS)
            self._news.clear()
            pending = link.call(Code.GET_PENDING_MATCHKEYS)
            if not isinstance(pending, list):
                raise Garbled("it does not answer as a tracker does")
            if self._matchkey in pending:
                last_on_offer = time.monotonic()

    def _fresh_matchkey(self, replace: bool) -> str | None:
        with self._lock:
            if self._claimed or (self._matchkey and not replace):
                return None
            self._matchkey = f"{self._key}:{secrets.token_hex(12)}"
            return self._matchkey
