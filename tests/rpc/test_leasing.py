"""Servers and clients that meet at a tracker."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rpc.peers import ServerPeer, TrackerPeer
from tests.rpc.test_server import assert_works
from tests.support.designs import BATCHED, DEFAULT
from tests.support.services import Service, until
from vtasim import rpc
from vtasim.errors import VtaError
from vtasim.fsim import Fsim
from vtasim.rpc import Tracker, connect, lease, status
from vtasim.rpc.channel import this_user
from vtasim.rpc.queues import KeyQueue


def free(tracker):
    return sum(key.free for key in status(tracker.address).keys)


def use(tracker, key="k", **options):
    with lease(tracker.address, key, DEFAULT, **options) as device:
        assert_works(device)
        return device.address


def test_many_clients_share_few_devices_one_at_a_time(tracker, serve):
    servers = [serve(tracker=tracker.address, key="k") for _ in range(3)]
    in_use = {server.address: threading.Lock() for server in servers}
    until(lambda: free(tracker) == 3)

    def turn(_):
        with lease(tracker.address, "k") as device:
            assert in_use[device.address].acquire(blocking=False)
            assert_works(device)
            in_use[device.address].release()
            return device.address

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(turn, range(60))) == set(in_use)
    until(lambda: free(tracker) == 3)


def test_with_one_device_a_wait_says_who_holds_it(tracker, serve):
    server, heard = serve(tracker=tracker.address, key="k"), []
    with ThreadPoolExecutor() as pool:
        with lease(tracker.address, "k"):
            until(lambda: status(tracker.address).servers[0].holder)
            with pytest.raises(rpc.NoDevice, match="no device within 0 s"):
                lease(tracker.address, "k", timeout=0)
            second = pool.submit(use, tracker, on_wait=heard.append)
            until(lambda: heard)
        second.result()
    assert f"{server.address} is held by {this_user()}" in heard[0]


def test_a_key_that_nobody_serves_is_named_with_those_there_are(tracker, serve):
    with pytest.raises(rpc.NoDevice, match="no servers at all"):
        lease(tracker.address, "pynk", patience=0)
    for key in ("pynq", "tsim"):
        serve(tracker=tracker.address, key=key)
    until(lambda: free(tracker) == 2)
    with pytest.raises(rpc.NoDevice, match=r"nobody serves the key 'pynk'.* 'pynq', 'tsim'"):
        lease(tracker.address, "pynk", patience=0)
    until(lambda: [key.key for key in status(tracker.address).keys] == ["pynq", "tsim"])


def test_a_session_and_a_waiter_outlive_a_restart_of_the_tracker(stack, serve):
    heard = []
    with ThreadPoolExecutor() as pool:
        with Tracker(port=0) as first:
            serve(tracker=first.address, key="k")
            held = stack.enter_context(lease(first.address, "k"))
            waiter = pool.submit(use, first, patience=60, on_wait=heard.append)
            until(lambda: heard)
        until(lambda: "refused" in heard[-1])
        second = stack.enter_context(Tracker(port=first.address.port))
        until(
            lambda: (
                [(k.total, k.free, k.pending) for k in status(second.address).keys] == [(1, 0, 1)]
            )
        )
        assert_works(held)
        held.close()
        waiter.result()


def test_an_absent_tracker_is_an_error_for_clients_and_a_wait_for_servers(stack, serve):
    with Tracker(port=0) as gone:
        pass
    with pytest.raises(rpc.ConnectionLost, match=f"tracker {gone.address}, step 'lease'"):
        lease(gone.address, "k", patience=0)
    serve(tracker=gone.address, key="k")
    use(stack.enter_context(Tracker(port=gone.address.port)))


def test_a_lease_that_is_never_taken_up_is_offered_again(tracker, serve, peer):
    server = serve(tracker=tracker.address, key="k", handshake_seconds=0.7)
    _, _, stale = peer(TrackerPeer, tracker).call(4, "k", "", 1)[1]
    until(lambda: free(tracker) == 1)
    assert peer(ServerPeer, server).greet(f"client:{stale}")[0] == 0xFF273
    use(tracker)


def test_a_matchkey_opens_one_session(tracker, serve, peer):
    server = serve(tracker=tracker.address, key="k")
    _, _, matchkey = peer(TrackerPeer, tracker).call(4, "k", "", 1)[1]
    assert peer(ServerPeer, server).greet(f"client:{matchkey}") == (0xFF271, "server:k")
    assert peer(ServerPeer, server).greet(f"client:{matchkey}")[0] == 0xFF273
    with pytest.raises(rpc.AccessDenied, match="--tracker"):
        connect(server.address, key="k")


def test_a_stale_offer_is_passed_over(tracker, serve, peer):
    with Tracker(port=0) as gone:
        pass
    peer(TrackerPeer, tracker).call(3, "k", [gone.address.port, "k:0"])
    server = serve(tracker=tracker.address, key="k")
    assert use(tracker) == server.address


@pytest.mark.parametrize(("port", "host"), [(70_000, None), (1, "two words")])
def test_a_malformed_offer(tracker, peer, port, host):
    peer(TrackerPeer, tracker).call(3, "k", [port, "k:0"], host)
    with pytest.raises(rpc.ProtocolMismatch, match="offer has the wrong shape"):
        lease(tracker.address, "k")


def test_a_refused_client_does_not_cost_the_device(tracker, serve):
    serve(tracker=tracker.address, key="k", token="right")
    with pytest.raises(rpc.AccessDenied, match="token is wrong"):
        use(tracker, token="wrong")
    with pytest.raises(rpc.DesignMismatch, match="LOG_BLOCK is 3 here and 4 there"):
        lease(tracker.address, "k", BATCHED, token="right")
    use(tracker, token="right")


def test_a_tracker_and_a_server_mixed_up(tracker, serve):
    with pytest.raises(rpc.RemoteError, match="not a device server"):
        connect(tracker.address)
    with pytest.raises(rpc.RemoteError, match="vtasim tracker"):
        lease(serve().address, "k", patience=0)


def test_a_lease_passes_over_unfit_devices_and_waits_for_the_fit_one(lab, dead_address):
    unfit = [lab.serve(Fsim(BATCHED)), lab.serve(advertise=dead_address), lab.serve(backend="tsim")]
    good, heard = lab.serve(), []
    wanted = lab.lease(backend="fsim", on_wait=heard.append)
    with ThreadPoolExecutor() as pool:
        with wanted(DEFAULT) as device:
            assert device.address == good.address and len(heard) == 3
            assert all(server.name in line for server, line in zip(unfit, heard, strict=True))
            waiter = pool.submit(wanted, DEFAULT)
            until(lambda: f"{good.name} is held by" in heard[-1])
            with lab.lease()(BATCHED) as other:  # The waiter holds up nobody else.
                assert other.address == unfit[0].address
        waiter.result().close()


def test_a_tracker_that_ignores_what_to_avoid_serves_as_well(lab, monkeypatch):
    request = KeyQueue.request
    monkeypatch.setattr(KeyQueue, "request", lambda *arguments: request(*arguments[:3]))
    lab.serve(Fsim(BATCHED))
    with pytest.raises(rpc.DesignMismatch):
        lab.lease()(DEFAULT)
    good = lab.serve()
    with ThreadPoolExecutor() as pool:
        with lab.lease()(DEFAULT):
            heard = []
            waiter = pool.submit(lab.lease(on_wait=heard.append), DEFAULT)
            until(lambda: heard)
            with pytest.raises(rpc.NoDevice, match=r"within 0\.3 s"):
                lab.lease(timeout=0.3)(DEFAULT)
        with waiter.result() as device:
            assert device.address == good.address


def test_when_none_is_fit_each_is_named_with_its_cause(lab, dead_address):
    lab.serve(Fsim(BATCHED)), lab.serve(advertise=dead_address)
    with pytest.raises(rpc.NoDevice) as error:
        lab.lease()(DEFAULT)
    assert "another design" in str(error.value)
    assert f"{dead_address}: cannot reach" in str(error.value)


def test_an_unreachable_server_is_never_called_busy(lab, dead_address):
    lab.serve(advertise=dead_address, handshake_seconds=600)
    for _ in range(2):  # The second time, its one offer is gone.
        with pytest.raises(rpc.ConnectionLost, match=f"{dead_address}.*cannot reach"):
            lab.lease()()


def test_a_key_that_has_worked_is_awaited_and_not_called_mistyped(lab):
    server = lab.serve()
    lab.lease()().close()
    lab.kill(server)
    with pytest.raises(rpc.NoDevice, match=r"have left the tracker\. Start them again"):
        lab.lease(patience=0)()
    with lab.lease(patience=0, timeout=60, on_wait=lambda _: lab.serve())() as device:
        assert_works(device)


def test_a_forwarded_port_is_advertised_for_each_worker(tracker):
    at = ("--tracker", tracker.address, "--key", "k")
    with Service("server", *at, "--workers", 2, "--advertise", "127.0.0.1:4000"):
        until(lambda: len(status(tracker.address).servers) == 2)
        found = [server.address for server in status(tracker.address).servers]
    assert found == ["127.0.0.1:4000", "127.0.0.1:4001"]


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [("desk", "desk", None), ("::1", "::1", None), ("[::1]:7", "::1", 7), ("a:9091", "a", 9091)],
)
def test_what_can_be_advertised(text, host, port):
    settings = rpc.ServerSettings(advertise=text)
    assert (settings.advertised_host, settings.advertised_port) == (host, port)


@pytest.mark.parametrize("text", ["9091", ":9091", "0.0.0.0", "desk:0", "tcp://desk:1", "desk:x"])
def test_what_cannot_be_advertised(text):
    with pytest.raises(VtaError, match="HOST:PORT"):
        rpc.ServerSettings(advertise=text)
