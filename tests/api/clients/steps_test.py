"""The step operations and their Python client, against a real service and a scripted one."""

import json
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import pytest
import zmq
from retry_test import BUSY, scripted
from served import Service, Workplace, eventually
from troupe_client import Client, Datum, NoAnswer, Refused, TroupeError, pipeline

DATA = [Datum([1, 2, 3, 4], [2, 3, 4, 5]), Datum([9, 8], [8, 7], weights=[0, 2])]
OPENING = [
    {"ok": True, "base": {}},
    {"ok": True, "session": "s"},
    {"ok": True, "future": "f"},
    {"ok": True, "done": True, "result": {"model": "m"}},
]


def base_flags(place):
    return [f"--base_model={place.folder}/model", "--cpu_threads=1", "--no_dashboard"]


@pytest.fixture(scope="module")
def shared(request):
    """One service for the tests that do not disturb it. It admits alice and bob over TCP."""
    program = request.config.invocation_params.dir / request.config.getoption("troupe")
    with tempfile.TemporaryDirectory() as folder:
        place = Workplace(program, Path(folder).resolve())
        (place.folder / "keys").mkdir()
        for name in ("server", "keys/alice", "keys/bob"):
            place.run("keys", name)
        tcp = [f"--server_key={folder}/server.key_secret", f"--client_keys={folder}/keys"]
        service = Service(
            place, *base_flags(place), "--listen=tcp://127.0.0.1:0", f"--allow_dir={folder}/model", *tcp
        )
        yield service
        service.stop()


@pytest.fixture
def session(shared):
    with Client(shared.state_dir) as client, client.steps() as opened:
        yield opened


def client_with_key(service, name):
    keys = service.place.folder
    return Client(
        endpoint=service.addresses["tcp_endpoint"],
        server_key=keys / "server.key",
        client_key=keys / f"keys/{name}.key_secret",
    )


def train(model, steps, waits=False):
    passes = []
    for _ in range(steps):
        passes.append(model.forward_backward(DATA, "cross_entropy"))
        update = model.optim_step(learning_rate=3e-3)
        assert not waits or update.result().gradient_norm > 0
    return [each.result().loss for each in passes]


def test_pipelined_threads_get_what_each_gets_alone_and_in_turn(session):
    alone = [train(session.create_model(rank=4, seed=seed), 6, waits=True) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: train(session.create_model(rank=4, seed=seed), 6), range(3)))
    assert together == [pytest.approx(losses, rel=1e-5) for losses in alone]
    assert alone[0][-1] < alone[0][0] and alone[0] != alone[1]


def test_a_loss_of_ones_own_and_the_policy_losses(session):
    model = session.create_model(rank=4, seed=1)
    scores = model.forward(DATA).result()
    assert scores.loss == pytest.approx(-sum(scores.logprobs[0]) - 2 * scores.logprobs[1][1], rel=1e-5)
    sampled = [
        Datum(datum.tokens, datum.targets, advantages=datum.weights or [1] * 4, logprobs=logprobs)
        for datum, logprobs in zip(DATA, scores.logprobs, strict=True)
    ]

    def norm_after(future):
        future.result()
        return model.optim_step(learning_rate=0).result().gradient_norm

    expected = pytest.approx(norm_after(model.forward_backward(DATA)), rel=1e-4)
    own = model.backward(DATA, [[-1] * 4, [0, -2]])
    assert norm_after(own) == expected and own.result().loss == pytest.approx(scores.loss)
    assert norm_after(model.forward_backward(sampled, "ppo", {"clip_low_threshold": 0.5})) == expected


def test_refusals_on_either_side_leave_no_gap(session):
    model = session.create_model(rank=4, seed=1)
    with pytest.raises(ValueError, match="tokens of datum 0"):
        model.forward_backward([Datum([2**40], [1])])
    with pytest.raises(TypeError):
        model.optim_step(learning_rate=object())
    with pytest.raises(Refused, match="too_large"):
        model.save_state("x" * pipeline.LARGEST_REQUEST)
    refused = {
        "61": model.forward_backward([*DATA, Datum([61], [1])]),
        "learning_rate": model.optim_step(learning_rate="fast"),
        "4096 bytes": model.save_state("x" * (5 << 20)),
    }
    assert train(model, 2) == train(session.create_model(rank=4, seed=1), 2)
    for words, future in refused.items():
        with pytest.raises(Refused, match=words):
            future.result()
    with pytest.raises(Refused, match="rank"):
        session.create_model(rank=session.base.max_rank + 1)


def test_saves_samples_and_downloads(shared, session, tmp_path):
    model = session.create_model(rank=4, seed=1)
    train(model, 2)
    state = model.save_state("two").result()
    assert train(session.load_model(state), 3) == train(model, 3)

    live, saved = model.sampler().result(), session.create_sampler(model.save_for_sampler("five").result())
    logprobs = model.forward(DATA).result().logprobs[0]
    futures = [
        sampler.sample([1, 2, 3], samples=2, max_tokens=4, seed=seed, prompt_logprobs=True)
        for sampler in (live, saved)
        for seed in range(20)
    ]
    tokens = [[each.tokens for each in future.result().sequences] for future in futures]
    assert tokens[:20] == tokens[20:] and tokens[0] != tokens[1] and len(tokens[0][1]) == 4
    first, *rest = futures[0].result().prompt_logprobs
    assert math.isnan(first) and rest == pytest.approx(logprobs[:2], abs=1e-4)
    assert session.create_sampler().sample([1], max_tokens=2, temperature=0).result().sequences[0].cut

    adapter = model.save_adapter("five").result()
    folder = session.download_adapter(adapter, tmp_path / "adapter")
    (original,) = shared.state_dir.glob("steps/**/external_weights/five/adapter_model.safetensors")
    assert (folder / original.name).read_bytes() == original.read_bytes()
    assert json.loads((folder / "adapter_config.json").read_text())["r"] == 4
    with pytest.raises(FileExistsError):
        session.download_adapter(adapter, folder)
    session.delete_save(adapter)
    with pytest.raises(Refused, match="not_found"):
        session.download_adapter(adapter, tmp_path / "none")
    assert list(tmp_path.iterdir()) == [folder]
    assert [(save.kind, save.updates) for save in session.saves(model.id)] == [
        ("weights", 2),
        ("sampler_weights", 5),
    ]


def test_a_download_starts_again_if_the_save_is_overwritten(session, tmp_path, monkeypatch):
    model = session.create_model(rank=4, seed=1)
    path = model.save_adapter("moving").result()
    ask, listings = session._ask, []

    def overwriting_once(op, **fields):
        reply = ask(op, **fields)
        if op == "list_files":
            listings.append(reply["revision"])
        elif len(listings) == 1:
            train(model, 1)
            model.save_adapter("moving").result()
        return reply

    monkeypatch.setattr(session, "_ask", overwriting_once)
    first, second = (
        session.download_adapter(path, tmp_path / name) / "adapter_model.safetensors" for name in "ab"
    )
    assert listings[0] != listings[1] and first.read_bytes() == second.read_bytes()


def test_plain_lists_repeats_and_order_on_the_wire(shared):
    with Client(shared.state_dir) as client:
        ask = client._ask
        session = ask("open_session")["session"]
        model = ask("await", future=ask("create_model", session=session, number=0)["future"], wait=30)[
            "result"
        ]["model"]
        assert ask("describe", model=model)["base"]["adapter"]["rank"] == 32
        update = ask("optim_step", model=model, number=3)["future"]
        assert ask("await", future=update, wait=0.05) == {"ok": True, "done": False}
        flawed = ask("forward", model=model, number=2, data="none")["future"]
        data = [{"tokens": [1, 2], "targets": [2, 3], "weights": [1, 0.5]}]
        (scores,) = {ask("forward_backward", model=model, number=1, data=data)["future"] for _ in range(2)}
        assert ask("await", future=update, wait=30)["result"]["gradient_norm"] > 0
        assert "data is" in ask("await", future=flawed)["error"]["message"]
        assert len(ask("await", future=scores)["result"]["logprobs"][0]) == 2
        (mine,) = (each for each in client.step_overview().clients if each.session == session)
        assert (mine.trained_tokens, mine.models[0].updates) == (2, 1)
        assert client.info().base.ranks == 1
        ask("finish_session", session=session)
        with pytest.raises(Refused, match="gone"):
            ask("heartbeat", session=session)


def test_held_requests_leave_room_for_jobs(shared, session):
    model = session.create_model(rank=1)
    with Client(shared.state_dir) as client, zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(shared.addresses["endpoint"])
        never = client._ask("optim_step", model=model.id, number=9)["future"]
        for _ in range(1100):
            socket.send(msgpack.packb({"version": 1, "op": "await", "future": never, "wait": 30}))
        assert {msgpack.unpackb(socket.recv())["error"]["code"] for _ in range(1100 - 192)} == {"busy"}
        assert client.info().slots == 2 and model.forward(DATA).result().loss > 0


def test_keys_are_kept_apart(shared, tmp_path):
    with (
        client_with_key(shared, "alice") as alice,
        client_with_key(shared, "bob") as bob,
        alice.steps() as hers,
        bob.steps() as his,
    ):
        model = hers.create_model(rank=2, seed=1)
        state, adapter = model.save_state("mine").result(), model.save_adapter("mine").result()
        for call in (
            lambda: his.load_model(state),
            lambda: his.create_sampler(adapter),
            lambda: his.download_adapter(adapter, tmp_path / "out"),
            lambda: his.delete_save(state),
            lambda: his._ask("save", model=model.id, number=3, name="mine", overwrite=True),
        ):
            with pytest.raises(Refused, match="not_found"):
                call()
        assert his.saves() == [] and len(hers.saves()) == 2 and model.forward(DATA).result().loss > 0
        assert [each.owner for each in bob.step_overview().clients] == ["curve:bob"]


def test_after_a_restart_calls_name_the_last_save(place):
    service = Service(place, *base_flags(place))
    try:
        with Client("state") as client:
            with client.steps() as session:
                model = session.create_model(rank=2, seed=1)
                state = model.save_state("kept").result()
                service.kill()
                lost = model.forward(DATA)
                service.start(*base_flags(place))
                with pytest.raises(Refused, match=f"restarted.*{state}"):
                    lost.result()
            with pytest.raises(TroupeError, match="closed"):
                model.forward(DATA)
            with client.steps() as session:
                unawaited = session.load_model(state).forward(DATA)
            assert unawaited.result(0).loss > 0
    finally:
        service.stop()


def test_a_service_without_a_base_says_so(client):
    with pytest.raises(Refused, match="--base_model"):
        client.steps()


def test_resends_keep_their_number_and_silence_ends(place, monkeypatch):
    monkeypatch.setattr(pipeline, "WAIT_SECONDS", 0.01)
    monkeypatch.setattr("troupe_client.steps.FINISH_SECONDS", 0)
    failed = {"ok": False, "error": {"code": "failed", "message": "no"}}
    done = {"ok": True, "done": True, "result": {"gradient_norm": 2}}
    replies = [*OPENING, failed, BUSY, None, {"ok": True, "future": "g"}, done, None]
    with (
        scripted(place, *replies) as requests,
        Client("state", timeout=1.5) as client,
        client.steps() as session,
    ):
        model = session.create_model()
        refused, repeated = model.optim_step(), model.optim_step()
        assert isinstance(refused.exception(), Refused) and repeated.result().gradient_norm == 2
        assert isinstance(model.optim_step().exception(), NoAnswer)
        with pytest.raises(NoAnswer, match="of no more use"):
            model.optim_step().result()
    numbers = [request["number"] for request in requests if request["op"] == "optim_step"]
    assert numbers[:4] == [1] * 4 and set(numbers[4:]) == {2}


def test_heartbeats_go_by_themselves(place, monkeypatch):
    monkeypatch.setattr(pipeline, "HEARTBEAT_SECONDS", 0)
    with scripted(place, *OPENING[:2], {"ok": True}) as requests, Client("state") as client, client.steps():
        eventually(lambda: [request.get("session") for request in requests[2:4]] == ["s", "s"])
    assert "finish_session" in [request["op"] for request in requests]
