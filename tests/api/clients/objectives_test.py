"""DPO and GRPO through the commands, the service, the Python client and the dashboard's server."""

import json
import os
import re

import pytest
from dashboard_test import Site
from served import Service, Workplace, flags, grpo_job, pairs_job
from troupe_client import Client, Refused


def test_a_command_is_train_with_its_objective(place: Workplace) -> None:
    job = pairs_job(place, "out")
    del job["objective"]
    ended = place.run("dpo", *flags(job), "--json")
    assert re.search(r"step 1/4  loss 0\.6931  accuracy 0\.000  margin -?0\.0000  grad_norm", ended.stderr)
    result = json.loads(ended.stdout)
    history = json.loads((place.folder / "out/trainer_state.json").read_text())["log_history"]
    last = [entry for entry in history if "eval_loss" in entry][-1]
    for key in ("eval_loss", "eval_rewards/accuracies", "eval_rewards/margins", "eval_logps/chosen"):
        assert result[key] == last[key]
    assert 'objective: "dpo"' in (place.folder / "out/job.yaml").read_text()
    assert "`troupe kto`" in place.run("kto", "out/job.yaml", status=2).stderr
    assert "`troupe dpo`" in place.run("train", *flags(job), "--beta=0.1", status=2).stderr


def test_a_sweep_of_beta_is_ranked_by_preference_accuracy(place: Workplace, client: Client) -> None:
    ids = client.sweep(pairs_job(place, "out"), {"beta": [0.1, 0.5]})
    jobs = [client.wait(job_id) for job_id in ids]
    assert [job.error for job in jobs] == [None, None]
    (ranking,) = client.compare(ids)
    assert ranking.metric == "eval_rewards/accuracies"
    assert ranking.jobs[0].eval_rewards_accuracies == max(job.eval_rewards_accuracies for job in jobs)

    curves = client.metrics(ids[0])
    assert jobs[0].metrics == curves.steps[-1].metrics and "rewards/margins" in jobs[0].metrics
    assert jobs[0].eval_rewards_margins == curves.evaluations[-1].eval_rewards_margins != 0
    assert jobs[0].result.eval_metrics == jobs[0].eval_metrics == curves.evaluations[-1].eval_metrics
    assert "eval_logps/chosen" in jobs[0].eval_metrics
    assert " margin " in place.run("logs", ids[0]).stdout and " margin " in place.run("status", ids[0]).stdout


def test_grpo_imports_from_the_submitters_folder(place: Workplace, service: Service, client: Client) -> None:
    job_id = int(place.run("submit", *flags(grpo_job(place, "out"))).stdout)
    job = client.wait(job_id)
    assert job.error is None and job.settings["reward_funcs_dir"] == str(place.folder)
    assert (job.metric, job.greater_is_better) == ("eval_reward", True) and job.eval_reward is not None

    lines = [json.loads(line) for line in (place.folder / "out/completions.jsonl").read_text().splitlines()]
    last = [line for line in lines if line["step"] == job.steps]
    assert job.metrics["reward"] == pytest.approx(sum(len(line["completion"]) for line in last) / len(last))
    reading = json.loads(Site(service).read(f"/api/jobs/{job_id}"))
    assert reading["learning_rate"] == 1e-6
    keys = ("step", "prompt", "completion", "reward", "rewards", "advantage")
    assert reading["completions"] == [{key: line[key] for key in keys} for line in lines[-8:]]


def test_the_dashboard_reads_only_whole_last_lines(
    place: Workplace, service: Service, client: Client
) -> None:
    job_id = client.submit(grpo_job(place, "out", max_steps=1))
    assert client.wait(job_id).error is None
    file = place.folder / "out/completions.jsonl"

    def shown(text=None):
        if text is not None:
            file.write_text(text)
        return json.loads(Site(service).read(f"/api/jobs/{job_id}"))["completions"]

    def line(step, **more):
        return json.dumps({"step": step, "prompt": "p", "completion": "c", **more}) + "\n"

    assert [each["step"] for each in shown(line(1) + "{broken\n[]\n" + line(2) + line(3)[:-1])] == [1, 2]
    assert [each["step"] for each in shown(line(1, prompt_ids=[7] * 10**6) + line(2))] == [2]
    turns = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]
    (chat,) = shown(line(1, prompt=turns, completion="<" + "é" * 9000 + ">", rewards={"f": None}))
    assert chat["prompt"] == "system: a\nuser: b" and chat["rewards"] == {"f": None}
    assert re.fullmatch(r"<é+ \[…\] é+>", chat["completion"]) and len(chat["completion"]) < 2100
    assert shown('{"completion": ' + "[" * 10**5 + "]" * 10**5 + "}\n")[0]["completion"] == ": "
    file.rename(place.folder / "elsewhere")
    assert shown() == []
    file.symlink_to(place.folder / "elsewhere")
    assert shown() == []
    file.unlink()
    os.mkfifo(file)
    assert shown() == []


def test_a_tcp_client_runs_python_only_if_the_operator_allows(place: Workplace, tcp_service: Service) -> None:
    job = grpo_job(place, "out", folder="allowed", max_steps=1)
    keys = {"server_key": "server.key", "client_key": "alice.key_secret"}
    with Client(endpoint=tcp_service.addresses["tcp_endpoint"], **keys) as alice:
        with pytest.raises(Refused, match="--allow_python"):
            alice.submit(job)
        built_in = job | {"reward_funcs": ["think_format_reward"], "output_dir": "built-in"}
        assert alice.wait(alice.submit(built_in)).error is None
    options = [
        word
        for word in tcp_service.process.args
        if word.startswith(("--listen", "--server", "--client", "--allow"))
    ]
    tcp_service.stop()
    tcp_service.start(*options, "--allow_python")
    with Client(endpoint=tcp_service.addresses["tcp_endpoint"], **keys) as alice:
        alice.upload("allowed/mine.py")
        assert alice.wait(alice.submit(job | {"reward_weights": [0.5]})).error is None
