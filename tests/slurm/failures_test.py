"""Losses of the service, of slurmctld and of nodes."""

import random
import time

import pytest
from on_slurm import Site, endless_job
from served import eventually, tiny_job

ELASTIC = {"num_processes": 2, "min_processes": 1, "zero_stage": 3}


def starts_of(site: Site, job: int) -> int:
    return sum(line.startswith("Slurm job ") for line in site.log(job))


def lose(site: Site, node: str) -> None:
    site.cluster.cut_power(node)
    site.cluster.mark_down(node)


def test_kills_of_the_service_lose_and_repeat_nothing(site: Site) -> None:
    chance = random.Random(1)
    site.serve()
    long = site.client.submit(endless_job())
    short = []
    for kill in range(12):
        if kill % 2 == 0:
            short.append(site.client.submit(tiny_job(f"out{kill}")))
        time.sleep(chance.uniform(0, 1.5))
        site.kill()
        site.serve()
    site.until_training(long, ranks=1)
    site.finish(long)
    for index, job in enumerate(short):
        site.until(job, "succeeded")
        assert len(site.checked_losses(job, f"out{2 * index}")) == 4
    for job in (long, *short):
        assert (starts_of(site, job), site.client.status(job).runs) == (1, 1)
    site.until_cleared()


@pytest.mark.parametrize(
    ("script", "submissions"),
    [
        ("kill -9 $PPID", 1),
        ('"$sbatch" "$@"; kill -9 $PPID', 1),
        ('kill -9 $PPID; until [ -e "$(dirname "$0")/go" ]; do sleep 0.1; done; "$sbatch" "$@"', 2),
    ],
    ids=["before", "after", "during"],
)
def test_a_kill_around_sbatch_starts_the_job_once(site: Site, script: str, submissions: int) -> None:
    site.wrap_sbatch(script)
    site.serve()
    assert site.service is not None
    job = site.client.submit(endless_job())
    site.service.process.wait(60)
    site.serve()
    try:
        site.until_training(job, ranks=1)
    finally:
        (site.place.folder / "bin/go").touch()
    eventually(lambda: len(site.slurm_jobs()) == submissions)
    eventually(lambda: len(site.slurm_jobs("pending,running")) == 1)
    site.finish(job)
    assert (starts_of(site, job), len(site.slurm_jobs())) == (1, submissions)


def test_a_job_ends_while_no_service_runs(site: Site) -> None:
    site.serve()
    other = site.occupy()
    job = site.client.submit(tiny_job("out"))
    [slurm_job] = eventually(site.slurm_jobs)
    assert site.service is not None
    site.service.stop()
    assert site.service.process.returncode == 0
    site.cluster.run("scancel", other)
    eventually(lambda: site.cluster.show(slurm_job, "State") == "COMPLETED")
    site.serve()
    assert site.until(job, "succeeded").result.steps == len(site.checked_losses(job)) == 4
    assert site.slurm_jobs() == [slurm_job]


def test_no_job_fails_while_slurmctld_is_down(site: Site) -> None:
    site.serve()
    running = site.client.submit(endless_job(num_processes=2))
    site.until_training(running, ranks=2)
    site.cluster.stop_controller()
    waiting = site.client.submit(tiny_job("second"))
    eventually(lambda: "Slurm does not answer" in (site.client.status(waiting).waiting or ""))
    site.until_training(running, ranks=2)
    site.finish(running)
    site.cluster.start_controller()
    assert site.until(waiting, "succeeded").runs == starts_of(site, waiting) == 1


@pytest.mark.parametrize("lost", [1, 0], ids=["second", "first"])
def test_zero_3_loses_one_of_two_nodes_and_stays_on_its_curve(
    site: Site, lost: int, capsys: pytest.CaptureFixture[str]
) -> None:
    site.serve("--slurm_arg=--exclude=n3")
    job = site.client.submit(endless_job(**ELASTIC, save_strategy="steps", save_steps=20, save_total_limit=2))
    before = site.until_training(job, ranks=2, past=30)
    lose(site, site.cluster.nodes_of(before["slurm_job_id"])[lost])
    after = site.until_training(job, ranks=1, past=before["step"] + 30)
    assert (after["slurm_job_id"] == before["slurm_job_id"]) == (lost == 1)
    if lost == 0:
        assert any(line.startswith("Resuming from") for line in site.log(job))
    losses = site.finish(job)
    reference = site.on_one_rank(len(losses))
    gap = max(abs(losses[step] - loss) for step, loss in reference.items())
    with capsys.disabled():
        print(f"\nNode {lost} was lost near step {before['step']} of {len(losses)}; largest gap: {gap:.1e}")
    assert gap < 2e-3
    assert reference[len(reference)] < reference[1] - 0.02


def test_an_elastic_job_grows_back_when_its_node_returns(site: Site) -> None:
    site.serve("--slurm_regrow_seconds=2")
    job = site.client.submit(endless_job(**ELASTIC | {"num_processes": 3}))
    slurm_job = site.until_training(job, ranks=3)["slurm_job_id"]
    lose(site, "n2")
    site.until_training(job, ranks=2)
    time.sleep(5)
    assert site.until_training(job, ranks=2)["slurm_job_id"] == slurm_job
    site.cluster.bring_back("n2")
    site.until_training(job, ranks=3, not_in=slurm_job)
    site.finish(job)
    assert len(site.slurm_jobs()) == 2


@pytest.mark.parametrize("slurm_notices", [True, False])
def test_any_other_job_starts_again_without_its_lost_node(site: Site, slurm_notices: bool) -> None:
    site.serve()
    job = site.client.submit(
        endless_job(num_processes=2, save_strategy="steps", save_steps=20, save_total_limit=2)
    )
    site.until_training(job, ranks=2, past=30)
    site.cluster.cut_power("n2")
    if not slurm_notices:
        eventually(lambda: site.slurm_jobs("completing,completed"))
    site.cluster.mark_down("n2")
    eventually(lambda: starts_of(site, job) == 2)
    status = site.until_training(job, ranks=2)
    assert site.cluster.nodes_of(status["slurm_job_id"]) == ["n1", "n3"]
    site.finish(job)
