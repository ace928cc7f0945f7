"""The dashboard's page in headless Chromium, watching real jobs. `make test-dashboard` runs it."""

import json
import os
import random
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest
from resident import resident
from selenium import webdriver
from selenium.webdriver.chrome.service import Service as Driver
from served import ENDLESS, Service, Workplace, eventually, grpo_job, pairs_job, tiny_job
from troupe_client import Client, Datum

# It is also a file's name, so it has no slash.
MARKUP = '<img src=x onerror="window.ran=1"><b>&amp;'


def patterned_rows(count: int, seed: int) -> str:
    """A token mostly follows from the one before, so a model learns that first, and then the noise."""
    draw = random.Random(seed)
    rows = [[draw.randrange(3, 23)] for _ in range(count)]
    for row in rows:
        while len(row) < 20:
            row.append(3 + (row[-1] + 4) % 20 if draw.random() < 0.7 else draw.randrange(3, 23))
    return "".join(json.dumps({"input_ids": row}) + "\n" for row in rows)


class Page:
    def __init__(self, browser: webdriver.Chrome, screenshots: Path | None) -> None:
        self.browser = browser
        self.screenshots = screenshots

    def each(self, selector: str, expression: str = "node.textContent") -> list[Any]:
        """Reads the visible matches in one go, since the page may replace them at any moment."""
        nodes = "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
        return self.browser.execute_script(f"return {nodes}.map((node) => {expression})", selector)

    def await_text(self, selector: str, text: str) -> None:
        eventually(lambda: any(text in shown for shown in self.each(selector)))

    def choose(self, job_id: int) -> None:
        eventually(lambda: self.each(f'nav a[href="#{job_id}"]'))
        self.browser.find_element("css selector", f'nav a[href="#{job_id}"]').click()
        self.await_text("#job-id", f"job {job_id}")

    def look(self, name: str, width: int = 1280, scheme: str = "light") -> None:
        """Checks that nothing sticks out sideways, and takes a picture if there is a folder for it."""
        size = {"width": width, "height": 860, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        self.browser.execute_async_script("requestAnimationFrame(() => requestAnimationFrame(arguments[0]))")
        assert self.each("html", "node.scrollWidth - node.clientWidth") == [0]
        if self.screenshots:
            self.screenshots.mkdir(parents=True, exist_ok=True)
            self.browser.save_screenshot(str(self.screenshots / f"{name}.png"))

    def expect_only_text(self) -> None:
        assert self.browser.execute_script("return [window.ran, document.querySelector('img, b')]") == [
            None,
            None,
        ]


@pytest.fixture(scope="module")
def browser() -> Iterator[webdriver.Chrome]:
    options = webdriver.ChromeOptions()
    # It reaches nothing but the service under test.
    for flag in ("headless=new", "disable-dev-shm-usage", "no-proxy-server", "disable-component-update"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = shutil.which("chromedriver")
    assert driver, "install the packages of browser-packages.txt"
    with webdriver.Chrome(service=Driver(driver), options=options) as started:
        yield started


@pytest.fixture
def page(browser: webdriver.Chrome, service: Service, request: pytest.FixtureRequest) -> Iterator[Page]:
    browser.get_log("browser")
    browser.get(service.addresses["dashboard"])
    folder = request.config.getoption("screenshots")
    yield Page(browser, folder and request.config.invocation_params.dir / folder)
    browser.get("about:blank")


def test_it_follows_a_job_live(page: Page, service: Service, client: Client) -> None:
    page.await_text("#nothing", "No jobs yet")
    page.look("empty")
    job_id = client.submit(tiny_job("live", **ENDLESS, num_processes=2, logging_steps=5, eval_split=0.25))
    client.submit(tiny_job("next", num_processes=2), priority=-1)
    eventually(lambda: page.each(".rank .badge") == ["training", "training"])
    for rank, card in zip(client.status(job_id).ranks, page.each(".rank"), strict=True):
        assert f"pid {rank.pid}" in card
    assert page.each("nav .badge") == ["running", "queued"]
    page.await_text("#slots", "2 of 2 CPU slots")

    def curves() -> list[str]:
        return page.each(".plot .line", "node.getAttribute('d')")

    eventually(lambda: len(curves()) == 3)
    earlier = curves()
    eventually(lambda: all(new != old for new, old in zip(curves(), earlier, strict=True)))
    page.look("running")
    page.look("narrow", width=390)
    light = page.each("body", "getComputedStyle(node).backgroundColor")
    page.look("dark", scheme="dark")
    assert page.each("body", "getComputedStyle(node).backgroundColor") != light

    client.cancel(job_id)
    page.await_text("#summary .badge", "cancelled")
    last = client.metrics(job_id).steps[-1]
    shown = [float(text.replace(",", "")) for text in page.each("figcaption output")]
    assert shown == pytest.approx([last.loss, last.grad_norm, last.tokens_per_second], rel=5e-3)
    assert page.each(".rank") == [] and len(page.each(".plot .mark")) == 1

    assert page.browser.get_log("browser") == []
    fetched = page.browser.execute_script(
        "return performance.getEntriesByType('resource').map((e) => e.name)"
    )
    assert {urlsplit(url).netloc for url in fetched} == {urlsplit(service.addresses["dashboard"]).netloc}


def test_the_winner_of_a_sweep_has_the_best_held_out_loss(
    page: Page, place: Workplace, client: Client
) -> None:
    """The rows are few, so the job that fits them best is not the one that does best on others."""
    Path("rows.jsonl").write_text(patterned_rows(12, seed=1))
    Path("held_out.jsonl").write_text(patterned_rows(24, seed=2))
    often = {"eval_strategy": "steps", "eval_steps": 10, "save_strategy": "best"}
    settings = tiny_job("sweep", **often, eval_dataset_name="held_out.jsonl", max_steps=120, run_name=MARKUP)
    rates = [1e-3, 3e-3, 1e-2]
    ids = client.sweep(settings, {"learning_rate": rates, "load_best_model_at_end": [False, True]})
    apart = client.submit(tiny_job("apart", eval_split=0.25))
    jobs = [client.wait(job_id) for job_id in ids]
    assert len(jobs) == 6 and client.wait(apart).eval_loss is not None

    def loss_of_saved_model(folder: str) -> float:
        words = ["evaluate", f"--model_name_or_path={folder}", "--dataset_name=held_out.jsonl", "--use_cpu"]
        return float(place.ask(*words)["eval_loss"])

    losses = {job.job_id: loss_of_saved_model(job.output_dir) for job in jobs}
    order = sorted(ids, key=lambda job_id: round(losses[job_id], 5))
    winner = client.status(order[0])
    assert winner.job_id != min(jobs, key=lambda job: job.loss or 0).job_id

    page.await_text("nav a", "6 jobs by held-out loss")
    page.browser.find_element("css selector", 'nav a[href^="#lowest"]').click()
    page.await_text("#winner", f"The best saved model is that of job {winner.job_id}, in {winner.output_dir}")
    assert page.each("#places .job .quiet") == [f" #{job_id}" for job_id in order]
    assert page.each("#places .best .job a") == [winner.name]
    shown = [float(text) for text in page.each("#places .metric")]
    assert shown == pytest.approx([losses[job_id] for job_id in order], abs=1e-4)
    assert page.each("#places th")[-2:] == ["learning_rate", "load_best_model_at_end"]
    assert [float(text) for text in page.each("#places .setting")[::2]] == [
        rates[ids.index(job_id) // 2] for job_id in order
    ]
    for chart in ("#metric-overlay", "#loss-overlay"):
        assert len(set(page.each(f"{chart} .line", "getComputedStyle(node).stroke"))) == 6
    page.expect_only_text()
    page.look("sweep-narrow", width=390)
    page.look("sweep-dark", scheme="dark")
    page.look("sweep")

    page.browser.find_element("css selector", "#places .best a").click()
    page.await_text("#log", "The job has succeeded.")
    facts = dict(zip(page.each("#facts dt"), page.each("#facts dd"), strict=True))
    assert float(facts["Held-out loss"]) == shown[0]
    assert float(facts["Learning rate"]) == float(winner.settings["learning_rate"])
    page.look("winner")
    assert page.browser.get_log("browser") == []


def test_names_logs_and_errors_stay_text(page: Page, client: Client) -> None:
    shutil.copy("rows.jsonl", f"{MARKUP}.jsonl")
    Path(f"bad{MARKUP}.jsonl").write_text('{"input_ids": [1, 999999]}\n')
    name = f"<script>window.ran=1</script>{MARKUP}"
    good = client.submit(tiny_job(MARKUP, run_name=name, dataset_name=f"{MARKUP}.jsonl"))
    bad = client.submit(tiny_job("bad", run_name="bad\x1b\u202e", dataset_name=f"bad{MARKUP}.jsonl"))
    assert [client.wait(job_id).state for job_id in (good, bad)] == ["succeeded", "failed"]

    page.choose(good)
    page.await_text("#summary .badge", "succeeded")
    assert page.each("#summary h2") == [name] and name in page.each("nav .name")
    lines = [line.text for line in client.logs(good)]
    assert any(MARKUP in line for line in lines) and set(lines) <= set(page.each("#log span"))
    page.expect_only_text()
    page.look("markup")

    page.choose(bad)
    page.await_text("#error", MARKUP)
    assert page.each("#error") == [client.status(bad).error]
    assert page.each("#summary h2") == ["bad\\u001B\\u202E"]
    assert page.each(".plot") == ["No steps yet"] * 3
    page.expect_only_text()
    page.look("failed")
    assert page.browser.get_log("browser") == []


def test_it_says_when_the_service_is_gone_and_recovers(page: Page, service: Service, client: Client) -> None:
    job_id = client.wait(client.submit(tiny_job("done"))).job_id
    page.await_text("#summary .badge", "succeeded")
    address = service.addresses["dashboard"]
    service.kill()
    page.await_text("#trouble", "does not answer")
    assert page.each("#connection") == ["disconnected"] and page.each("#summary h2") == ["done"]
    page.look("disconnected")

    service.start(f"--dashboard_port={urlsplit(address).port}")
    page.await_text("#connection", "live")
    assert page.each("#trouble") == []
    page.browser.get(f"{address}#{job_id + 1}")
    page.await_text("#no-job", f"no job {job_id + 1}")


def test_each_objective_gets_its_own_curves(page: Page, place: Workplace, client: Client) -> None:
    prompt = '<img src=x onerror="window.ran=1"><b>'
    dpo = client.submit(pairs_job(place, "dpo"))
    grpo = client.submit(grpo_job(place, "grpo", prompt=prompt, beta=0.1, steps_per_generation=2))
    assert [client.wait(job_id).error for job_id in (dpo, grpo)] == [None, None]
    usual = ["loss", "grad-norm", "throughput"]

    page.choose(grpo)
    eventually(
        lambda: page.each("#charts figure", "node.id") == ["reward", "kl", "completion-length", *usual]
    )
    page.await_text("#facts", "Held-out reward")
    page.await_text("#summary .badge", "succeeded")
    # Every second step samples, and one line joins those.
    eventually(lambda: page.each("#reward .line", "node.getAttribute('d').replace(/[^ML]/g, '')") == ["ML"])
    assert len(page.each("#reward .mark")) == 2
    lines = (place.folder / "grpo/completions.jsonl").read_text().splitlines()[-8:]
    assert page.each("#completions .completion") == [json.loads(line)["completion"] for line in lines]
    assert all(text.startswith(prompt) for text in page.each("#completions .prompt"))
    page.expect_only_text()
    page.look("grpo")
    page.look("grpo-narrow", width=420)

    page.choose(dpo)
    assert page.each("#charts figure", "node.id") == ["preference-accuracy", "preference-margin", *usual]
    assert page.each("#completions") == []
    page.await_text("#facts", "Held-out preference accuracy")
    page.look("dpo")


def test_it_shows_the_clients_of_the_step_service(
    browser: webdriver.Chrome, place: Workplace, request: pytest.FixtureRequest
) -> None:
    folder = request.config.getoption("screenshots")
    page = Page(browser, folder and request.config.invocation_params.dir / folder)
    Path("model").rename(MARKUP)
    with resident(place.program, place.folder, f"--base_model={MARKUP}", "--slots=2") as service:
        browser.get_log("browser")
        browser.get(service.addresses["dashboard"])
        page.await_text("#clients-note", "No client has a session")
        assert page.each("#steps h2") == [MARKUP] and page.each("#nothing") == []
        with service.client() as client, client.steps() as first, client.steps() as second:
            losses = {}
            for session, rank in ((first, 2), (first, 4), (second, 8)):
                model = session.create_model(rank=rank, seed=1)
                row = list(range(rank, rank + 21))
                losses[rank] = model.forward_backward([Datum(row[:-1], row[1:])]).result().loss / 20
                model.optim_step().result()
            eventually(lambda: page.each("#clients .model td:nth-child(7)") == ["1"] * 3)
            rows = page.each("#clients .model", "[...node.cells].map((cell) => cell.textContent)")
            assert {int(row[5]): float(row[7]) for row in rows} == pytest.approx(losses, abs=1e-4)
            assert set(page.each("#clients .client code")) == {first.id, second.id}
            assert page.each("#steps .badge") == ["ready"]
            client.submit(tiny_job("beside", **ENDLESS, model_name_or_path=f"./{MARKUP}"))
            page.await_text("#slots", "2 of 2 CPU slots")
            page.expect_only_text()
            page.look("steps-narrow", width=390)
            page.look("steps")
        page.await_text("#clients-note", "No client has a session")
        assert browser.get_log("browser") == []
        browser.get("about:blank")


def test_it_follows_an_elastic_job(page: Page, place: Workplace, client: Client) -> None:
    job_id = client.submit(tiny_job("elastic", **ENDLESS, num_processes=2, min_processes=1))
    page.await_text("nav a", "2 of 2 slots")
    place.run("resize", "--slots=1")
    page.await_text("#slots", "1 of 1 CPU slot in use")
    page.await_text("#facts", "1 of 2 slots")
    eventually(lambda: page.each(".rank .badge") == ["training"])
    host = client.status(job_id).ranks[0].host
    assert host and host in page.each(".rank")[0]
    page.look("elastic")
    place.run("resize", "--slots=0")
    page.await_text("#ranks", "it needs 1 slot, and this service has 0")
    page.await_text("nav a", "1\N{EN DASH}2 slots")
