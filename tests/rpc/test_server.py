"""A server and its direct clients."""

import dataclasses
import gc
import pickle
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.rpc.peers import ServerPeer, add_three
from tests.support.designs import BATCHED, DEFAULT
from tests.support.services import until
from vtasim import rpc
from vtasim.errors import ConfigError, DeviceError, ProgramError, VtaError
from vtasim.fsim import Fsim
from vtasim.isa import Builder, Loaded, Region, execute
from vtasim.rpc import ServerSettings, channel, client, connect, frames


def assert_works(device):
    program, inputs, expected = add_three()
    outputs, result = execute(device, program, inputs)
    assert np.array_equal(outputs["out"], expected)
    return result


def assert_serves(server, **options):
    with connect(server.address, DEFAULT, **options) as device:
        assert_works(device)


def test_a_remote_run_equals_a_local_one(serve):
    with connect(serve().address) as device:
        assert (device.config, device.backend) == (DEFAULT, "fsim")
        remote, local = assert_works(device), assert_works(Fsim(DEFAULT))
    assert (remote.counters, remote.cycles) == (local.counters, local.cycles)


def test_what_the_server_holds_is_not_sent_again(serve):
    server = serve()
    sent = []
    for _ in range(2):
        with connect(server.address) as device:
            assert_works(device)
            sent.append(device.bytes_sent)
    assert sent == [256 * 64 + 5 * 16 + 4, 4]  # the second time, only the one micro-op


def test_the_cache_forgets_the_oldest_and_the_client_sends_it_again(serve):
    blocks = [np.full(10_000, n, np.uint8) for n in range(3)]
    with connect(serve(cache_bytes=25_000).address) as device:
        region = device.allocate(10_000)
        for index, total in [(0, 1), (1, 2), (0, 2), (2, 3), (0, 3), (1, 4)]:
            device.write(region, blocks[index])
            assert np.array_equal(device.read(region), blocks[index])
            assert device.bytes_sent == total * 10_000


def test_large_regions_travel_in_slices(serve, monkeypatch):
    monkeypatch.setattr(client, "_SLICE_BYTES", 300_000)
    data = np.random.default_rng(0).integers(0, 256, 1_000_001, np.uint8)
    with connect(serve().address) as device:
        region = device.allocate(len(data) + 7)
        device.write(region.slice(7, len(data)), data)
        assert np.array_equal(device.read(region), np.concatenate([np.zeros(7), data]))
        assert len(device.read(region.slice(3, 0))) == 0


def test_a_session_sees_nothing_of_the_one_before(serve):
    server = serve()
    with connect(server.address) as device:
        region = device.allocate(4096)
        device.write(region, np.full(4096, 7, np.uint8))
        assert_works(device)
    b = Builder()
    b.store(b.buffer("out", 4096), push_prev=1)
    b.finish(pop_next=1)
    with connect(server.address) as device:
        assert server.fsim.allocations == 0
        with pytest.raises(rpc.RemoteDeviceError, match="another session"):
            device.read(region)
        assert not execute(device, b.build())[0]["out"].any()


def test_another_design_is_refused_with_the_keys_that_differ(serve):
    server = serve()
    edited = dataclasses.replace(DEFAULT, log_acc_buff_size=16, hw_ver="0.0.1")
    with pytest.raises(rpc.DesignMismatch) as refused:
        connect(server.address, edited)
    message = str(refused.value)
    assert "LOG_ACC_BUFF_SIZE is 16 here and 17 there" in message
    assert "HW_VER is 0.0.1 here and 0.0.2 there" in message
    assert "LOG_BLOCK" not in message and "--config" in message
    with connect(server.address) as device, pytest.raises(ConfigError, match="LOG_BATCH is 2 here"):
        device.run(add_three(BATCHED)[0], {})
    assert not server.fsim.running.is_set()


def test_a_faulty_program_is_a_typed_error_and_the_session_goes_on(serve):
    b = Builder()
    b.finish(pop_next=1)
    server = serve()
    with connect(server.address) as device:
        with pytest.raises(ProgramError, match=r"(?i)deadlock") as failure:
            execute(device, b.build())
        assert_works(device)
    error = pickle.loads(pickle.dumps(failure.value))  # as it would leave a tuner's worker
    assert type(error) is rpc.RemoteProgramError
    assert (error.server, error.step) == (f"server {server.address}", "run")
    assert str(error) == str(failure.value)


def test_a_bug_in_the_device_reaches_the_client(serve):
    server = serve()
    server.fsim.read = lambda region: 1 / 0
    reported = pytest.raises(rpc.RemoteDeviceError, match="step 'read': ZeroDivisionError")
    with connect(server.address) as device, reported:
        device.read(device.allocate(1))


def test_memory_is_limited_and_freeing_gives_it_back(serve):
    with connect(serve(memory_bytes=1 << 20).address) as device:
        region = device.allocate(1 << 20)
        for nbytes in (1, -1, 1 << 80):
            with pytest.raises(rpc.RemoteDeviceError, match="--memory"):
                device.allocate(nbytes)
        device.free(region)
        with pytest.raises(DeviceError, match="freed"):
            device.free(region)
        region = device.allocate(1 << 20)
        with pytest.raises(rpc.RemoteDeviceError, match="not within"):
            device.read(Region(region.handle, 1, 1 << 20))


def test_tokens(serve):
    server = serve(token="sésame")
    for token, cause in ((None, "needs a token"), ("sesame", "token is wrong")):
        with pytest.raises(rpc.AccessDenied, match=cause):
            connect(server.address, token=token)
    assert_serves(server, token="sésame\r\n")


@pytest.mark.parametrize("trick", ["none", "the client's own", "an earlier session's"])
def test_a_client_with_a_token_refuses_a_server_without_it(serve, monkeypatch, trick):
    proofs, honest = [], frames.servers_proof_of
    monkeypatch.setattr("secrets.token_hex", lambda _: "nonce")
    monkeypatch.setattr(channel, "secrets", SimpleNamespace(token_hex=lambda _: str(len(proofs))))
    answers = {
        "none": lambda *_: None,
        "the client's own": lambda token, nonce, _: frames.proof_of(token, nonce),
        "an earlier session's": lambda *_: proofs[0],
    }
    server = serve(token="t")
    assert_serves(server, token="t")
    proofs.append(honest("t", "nonce", "0"))
    monkeypatch.setattr("vtasim.rpc.server.servers_proof_of", answers[trick])
    for impostor in (server, serve()):
        with pytest.raises(rpc.AccessDenied, match="cannot show that it knows the token"):
            connect(impostor.address, token="t")


def test_a_server_on_its_own_checks_its_key(serve):
    server = serve(key="lab")
    with pytest.raises(rpc.AccessDenied, match="--key"):
        connect(server.address)
    assert_serves(server, key="lab")


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"host": "0.0.0.0"}, "--no-token"),
        ({"host": "", "token": " "}, "--no-token"),
        ({"tracker": "127.0.0.1:1"}, "--key"),
        ({"tracker": "tracker.invalid", "key": "k"}, "--host"),
        ({"key": "two words"}, "without spaces"),
        ({"run_seconds": float("nan")}, "time limit"),
    ],
)
def test_unsafe_or_unreachable_settings_are_refused(settings, advice):
    with pytest.raises(VtaError, match=advice):
        ServerSettings(**settings)


def test_a_token_or_the_waiver_allows_the_network():
    assert ServerSettings(host="0.0.0.0", no_token=True).advertised_host is None
    assert "secret" not in repr(ServerSettings(host="0.0.0.0", token="secret"))


def test_another_protocol_version_is_named(serve, monkeypatch):
    server = serve()
    monkeypatch.setattr(channel, "PROTOCOL_VERSION", 2)
    with pytest.raises(rpc.ProtocolMismatch, match="version is 2 here and 1 there"):
        connect(server.address)


@pytest.mark.parametrize("string_code", [8, 11])
def test_a_stock_client_gets_an_exception_in_its_own_encoding(serve, peer, string_code):
    server = serve()
    stock = peer(ServerPeer, server)

    def exchange(body):
        stock.sock.sendall(struct.pack("<Q", len(body)) + body)
        return stock.stream.read(struct.unpack("<Q", stock.stream.read(8))[0])

    assert stock.greet("client: -timeout=10") == (0xFF271, "server:")
    exchange(struct.pack("<iQ5si", 2, 5, b"0.8.0", 0))
    packet = exchange(struct.pack("<iiiQ2s", 5, 1, string_code, 2, b"no"))
    assert struct.unpack_from("<iiiQ", packet) == (5, 1, string_code, len(packet) - 20)
    assert b"vtasim device server" in packet
    assert_serves(server)


def test_a_stock_server_is_recognised_and_left_unharmed():
    def stock(listener):
        with listener.accept()[0] as sock:
            sock.recv(1000)
            sock.sendall(struct.pack("<ii7s", 0xFF271, 7, b"server:"))
            return sock.recv(1000)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        sent_afterwards = pool.submit(stock, listener)
        with pytest.raises(rpc.ProtocolMismatch, match="a server of TVM's"):
            connect(listener.getsockname())
        assert sent_afterwards.result() == b""


def test_a_second_client_waits_and_hears_who_holds_the_device(serve):
    server, heard = serve(), []
    with ThreadPoolExecutor() as pool:
        with connect(server.address):
            with pytest.raises(rpc.NoDevice, match="held by"):
                connect(server.address, timeout=0)
            second = pool.submit(assert_serves, server, on_wait=heard.append)
            until(lambda: heard)
        second.result()
    assert channel.this_user() in heard[0]


def test_a_stalled_client_loses_the_device_and_an_idle_one_keeps_it(serve, peer):
    server = serve(idle_seconds=0.6)
    stalled = peer(ServerPeer, server).open()
    stalled.call({"step": "allocate", "nbytes": 64})
    with connect(server.address) as idle:
        assert "nothing for 0.6 s" in stalled.receive()["cause"]
        assert server.fsim.allocations == 0
        with pytest.raises(rpc.NoDevice):
            connect(server.address, timeout=0.7)
        assert_works(idle)


def test_a_forgotten_device_is_given_back(serve):
    server = serve()
    connect(server.address)
    gc.collect()
    assert_serves(server, timeout=30)


def test_mute_connections_block_nobody_and_are_limited(serve, peer):
    server = serve(connections=3, handshake_seconds=1.5)
    mute = [peer(ServerPeer, server) for _ in range(2)]
    with connect(server.address) as device:
        assert peer(ServerPeer, server).is_closed_by_peer()
        assert_works(device)
    assert all(wire.is_closed_by_peer() for wire in mute)


def frame(text, payload_bytes=0):
    return struct.pack("<II", len(text), payload_bytes) + text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("<II", 1 << 31, 0), "limits are"),
        (frame(b"{}", 0xFFFFFFFF), "limits are"),
        (frame(b"[1]"), "not a JSON object"),
        (frame(b"\xff{"), "not JSON"),
        (frame(b"{}"), "'step' is missing"),
        (frame(b'{"step": "allocate", "nbytes": "9"}'), "'nbytes'"),
        (frame(b'{"step": "read", "region": [1, 2]}'), "three whole numbers"),
        (frame(b'{"step": "read", "free": [[9]]}'), "does not hold"),
        (frame(b'{"step": "write", "region": [1, 0, 1], "digest": "00"}', 1) + b"x", "checksum"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_frame_ends_only_its_session(serve, peer, data, cause):
    server = serve()
    bad = peer(ServerPeer, server).open()
    bad.call({"step": "allocate", "nbytes": 1})
    bad.sock.sendall(data)
    assert cause in bad.receive()["cause"]
    assert bad.is_closed_by_peer()
    assert_serves(server)


@pytest.mark.parametrize("length", [3, 12, 60])
def test_a_truncated_frame_ends_only_its_session(serve, peer, length):
    server = serve()
    cut = peer(ServerPeer, server).open()
    cut.call({"step": "allocate", "nbytes": 100})
    cut.sock.sendall((frame(b'{"step": "write", "region": [1, 0, 100]}', 100) + bytes(99))[:length])
    cut.close()
    assert_serves(server)


def test_no_payload_is_taken_before_the_token(serve, peer):
    stranger = peer(ServerPeer, serve(token="t"))
    stranger.greet("client: -vtasim=1")
    stranger.sock.sendall(frame(b"{}", 1 << 20))
    assert "limits are" in stranger.receive()["cause"]


def test_a_run_over_its_limit_is_reported_and_the_device_serves_again_later(serve):
    server = serve(run_seconds=0.2)
    server.fsim.gate.clear()
    with connect(server.address) as device:
        with pytest.raises(rpc.RemoteTimeout, match=r"step 'run'.*0.2 s.*--run-timeout"):
            assert_works(device)
        with pytest.raises(rpc.ConnectionLost, match="ended at step 'run'"):
            device.allocate(1)
    server.fsim.gate.set()
    assert_serves(server)


def test_a_session_limit(serve):
    server = serve()
    with connect(server.address, session_seconds=0.1) as limited:
        assert_serves(server)
        with pytest.raises(rpc.RemoteTimeout, match=r"limit of 0\.1 s"):
            limited.allocate(1)


def test_heartbeats_carry_a_run_that_outlasts_the_clients_patience(serve, monkeypatch):
    monkeypatch.setattr(channel, "SILENCE_SECONDS", 1.0)
    monkeypatch.setattr("vtasim.rpc.connection.HEARTBEAT_SECONDS", 0.1)
    server = serve()
    server.fsim.gate.clear()
    threading.Timer(1.3, server.fsim.gate.set).start()
    assert_serves(server)


def test_a_server_that_stops_mid_run_says_so(serve):
    server = serve()
    server.fsim.gate.clear()
    with connect(server.address) as device, ThreadPoolExecutor() as pool:
        run = pool.submit(Loaded(device, add_three()[0]).run)
        server.fsim.running.wait()
        server.stop()
        with pytest.raises(rpc.ConnectionLost, match="step 'run': the server was shut down"):
            run.result()
