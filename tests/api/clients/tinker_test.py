"""The step service through the unmodified Tinker SDK. `make test-tinker` installs that and runs this."""

import json
import os
import re
import tempfile
from pathlib import Path
from statistics import mean
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
import tinker
from served import PATIENCE, ROOT, Service, Workplace

MODEL = ROOT / "examples/chat_tensor_parallel/model"
ALICE, BOB = "tml-alice", "tml-bob"
ROW = tinker.Datum(
    tinker.ModelInput.from_ints([5, 6, 7]), {"target_tokens": [6, 7, 8], "weights": [1.0, 1.0, 1.0]}
)
STEP = tinker.AdamParams(learning_rate=1e-2)


@pytest.fixture(scope="module")
def served(request):
    """The environment names it too, since the SDK would otherwise call the hosted service."""
    program = request.config.invocation_params.dir / request.config.getoption("troupe")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        place = Workplace(program, Path(folder).resolve())
        keys = place.folder / "state/tinker_api_key"
        keys.parent.mkdir(0o700)
        keys.touch(0o600)
        keys.write_text(f"{ALICE}\n{BOB}\n")
        service = Service(place, f"--base_model={MODEL}", "--tinker_port=0", "--cpu_threads=1")
        patch.chdir(folder)
        patch.setenv("TINKER_BASE_URL", service.addresses["tinker_url"])
        patch.setenv("TINKER_API_KEY", ALICE)
        patch.setenv("TINKER_TELEMETRY", "0")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        yield service
        service.stop()


def access(key):
    return {"base_url": os.environ["TINKER_BASE_URL"], "api_key": key}


def loss_of(trainer):
    return trainer.forward([ROW], "cross_entropy").result(PATIENCE).metrics["loss:sum"]


def trained(service):
    trainer = service.create_lora_training_client(str(MODEL), rank=4, seed=1).result(PATIENCE)
    trainer.forward_backward([ROW], "cross_entropy")
    trainer.optim_step(STEP).result(PATIENCE)
    return trainer


def post(key, route, **body):
    """What the SDK's own checks would keep a client from sending. Returns the status and the JSON."""
    url = f"{os.environ['TINKER_BASE_URL']}/api/v1/{route}"
    try:
        with urlopen(
            Request(url, json.dumps(body).encode(), {"X-API-Key": key}), timeout=PATIENCE
        ) as response:
            return response.status, json.load(response)
    except HTTPError as error:
        return error.code, json.load(error)


def test_the_manuals_programs_run_as_typed(served, capsys):
    page = (ROOT / "docs/steps.md").read_text()
    for program in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(compile(program, "steps.md", "exec"), {})
    printed = capsys.readouterr().out
    losses, rewards = (
        [float(x) for x in re.findall(rf"{name} (\S+)", printed)] for name in ("loss", "reward")
    )
    print(losses, rewards)
    assert len(losses) == len(rewards) == 20
    assert mean(losses[-5:]) < 0.9 * mean(losses[:5])
    assert mean(rewards[-5:]) > 1.5 * mean(rewards[:5])
    assert json.loads(Path("adapter/adapter_config.json").read_text())["r"] == 8
    served.place.run("merge", "--adapter_name_or_path=adapter", "--output_dir=merged")
    assert Path("merged/model.safetensors").read_bytes() != (MODEL / "model.safetensors").read_bytes()


def test_one_key_cannot_read_use_or_overwrite_anothers_weights(served):
    with tinker.ServiceClient(**access(ALICE)) as alice, tinker.ServiceClient(**access(BOB)) as bob:
        hers, her_rest, his_rest = trained(alice), *(tinker.RestClient(**access(key)) for key in (ALICE, BOB))
        model, loss = hers.model_id, loss_of(hers)
        state = hers.save_state("mine").result(PATIENCE).path
        external = hers.save_weights_external("mine").result(PATIENCE).path
        sampled = hers.save_weights_for_sampler("mine").result(PATIENCE).path
        session = model.split(":")[0]
        sampler = post(
            ALICE,
            "create_sampling_session",
            session_id=session,
            sampling_session_seq_id=9,
            model_path=sampled,
        )[1]["sampling_session_id"]

        # Reading.
        assert his_rest.list_user_checkpoints().result(PATIENCE).checkpoints == []
        assert his_rest.list_checkpoints(model).result(PATIENCE).checkpoints == []
        for attempt in (
            lambda: his_rest.get_external_weights_urls(external),
            lambda: his_rest.get_weights_info_by_tinker_path(state),
            lambda: his_rest.get_training_run(model),
            lambda: his_rest.get_sampler(sampler),
            lambda: his_rest.delete_checkpoint_from_tinker_path(state),
        ):
            with pytest.raises(tinker.NotFoundError):
                attempt().result(PATIENCE)
        saving = {"model_id": model, "seq_id": 4, "path": "mine"}  # As she has sent it.
        future = post(ALICE, "save_weights", **saving)[1]["request_id"]
        assert post(ALICE, "retrieve_future", request_id=future) == (200, {"path": state})
        assert post(BOB, "retrieve_future", request_id=future)[0] == 410

        # Using.
        with pytest.raises(tinker.RequestFailedError, match="no save"):
            bob.create_training_client_from_state(state).result(PATIENCE)
        with pytest.raises(tinker.NotFoundError):
            bob.create_sampling_client(sampled).result(PATIENCE)
        assert post(BOB, "load_weights", session_id=session, model_seq_id=5, path=state)[0] == 410
        prompt = {"prompt": {"chunks": [{"tokens": [5]}]}, "sampling_params": {"max_tokens": 1}}

        # Overwriting, with the number that her model takes next.
        for route, body in {
            "asample": {"sampling_session_id": sampler, "seq_id": 0, **prompt},
            "optim_step": {"model_id": model, "seq_id": 7, "adam_params": {"weight_decay": 1e3}},
            "save_weights": saving | {"seq_id": 7, "overwrite": True},
        }.items():
            future = post(BOB, route, **body)[1]["request_id"]
            answer = post(BOB, "retrieve_future", request_id=future)[1]
            assert answer["category"] == "user" and state not in answer["error"]
        post(BOB, f"sessions/{session}/finish")
        his = bob.create_lora_training_client(str(MODEL), rank=2).result(PATIENCE)
        his.save_state("mine", overwrite=True).result(PATIENCE)
        with pytest.raises(tinker.RequestFailedError, match="name"):
            his.save_state(f"../../{model}/weights/mine", overwrite=True).result(PATIENCE)

        assert loss_of(hers) == loss != loss_of(his)
        assert loss_of(alice.create_training_client_from_state(state).result(PATIENCE)) == loss
        assert len(her_rest.list_checkpoints(model).result(PATIENCE).checkpoints) == 3


def test_saves_are_described_and_deleted(served):
    rest = tinker.RestClient(**access(ALICE))
    with tinker.ServiceClient(**access(ALICE)) as service:
        trainer = trained(service)
        state = trainer.save_state("é 1", ttl_seconds=1).result(PATIENCE).path
        external = trainer.save_weights_external("peft").result(PATIENCE).path
    assert rest.get_weights_info_by_tinker_path(state).result(PATIENCE).lora_rank == 4
    assert rest.get_training_run_by_tinker_path(state).result(PATIENCE).last_checkpoint.tinker_path == state
    link = rest.get_external_weights_urls(external).result(PATIENCE).urls["adapter_model.safetensors"]
    for path in (state, external):
        rest.delete_checkpoint_from_tinker_path(path).result(PATIENCE)
    assert rest.list_checkpoints(trainer.model_id).result(PATIENCE).checkpoints == []
    with pytest.raises(HTTPError, match="404"):
        urlopen(link, timeout=PATIENCE)


def test_what_is_unsupported_raises_by_name_and_the_model_goes_on(served):
    with tinker.ServiceClient(**access(ALICE)) as service:
        loss = loss_of(trainer := trained(service))
        sampler = trainer.save_weights_and_get_sampling_client().result(PATIENCE)
        matrix = tinker.Datum(ROW.model_input, {"target_tokens": [[1, 2]] * 3, "weights": [[1.0, 1.0]] * 3})
        how = tinker.SamplingParams(max_tokens=1)
        for name, future in {
            "stable_reinforce": trainer.forward_backward([ROW], "stable_reinforce"),
            "2 dimensions": trainer.forward_backward([matrix], "cross_entropy"),
            "dimuon": trainer.optim_step(tinker.types.DimuonParams(learning_rate=1)),
            "inflight": trainer.save_weights_and_get_sampling_client(kind="inflight"),
            "topk_sample_logprobs": sampler.sample(ROW.model_input, 1, how, topk_sample_logprobs=2),
            "training_runs": tinker.RestClient(**access(ALICE)).list_training_runs(),
        }.items():
            with pytest.raises(tinker.TinkerError, match=name):
                future.result(PATIENCE)
        assert loss_of(trainer) == loss
    with pytest.raises(tinker.AuthenticationError, match="tinker_api_key"):
        tinker.RestClient(**access("tml-wrong")).get_server_capabilities().result(PATIENCE)
