"""Runs the commands of the README and the manual as typed, and checks those that cannot run in a test.

Each page's sh and python blocks run in order, in a new folder. A block that starts with `# NAME.py` or
`# NAME.yaml` is saved there. Hub names lead to tiny models in an offline cache, and absolute paths and ports
are moved into that folder and onto loopback. The variable TROUPE names the program to test.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from pages import PAGES, ROOT, read_page

TROUPE = Path(os.environ.get("TROUPE", ROOT / "build/troupe")).absolute()
PAIR_GATHER = os.environ.get("PAIR_GATHER", str(TROUPE.parent / "examples/embedding/pair_gather"))
PATIENCE = 240

TINY = ROOT / "examples/chat_tensor_parallel/model"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMIT = "0" * 40
HUB = {
    SMOL: TINY,
    "Qwen/Qwen2.5-32B": TINY,
    "Qwen/Qwen3-0.6B": TINY,
    "Qwen/Qwen3-30B-A3B": ROOT / "tests/fixtures/models/qwen3_moe",
    "openai/gpt-oss-20b": ROOT / "tests/fixtures/models/gpt_oss",
}

# Programs that really run.
TOOLS = ["cat", "cp", "cut", "dirname", "grep", "ls", "mkdir", "mv", "openssl", "rm", "sleep"]
# Programs that build, install, or need a cluster or the network. See Reader.check.
ONLY_CHECKED = """
    accelerate apt cmake ctest git hf journalctl make micromamba mpirun pip python python3 srun sudo tar
    tensorboard torchrun vllm llama-cli apps/feed_rows troupe-gpu-check/run troupe-gpu-check/rebuild .ci/run
"""
# In a block with one of these, troupe's own commands are only checked too.
NEEDS_A_CLUSTER = re.compile(r"--executor slurm|--num_machines")
NO_COMMANDS = {"cmake", "cpp", "json", "mermaid", "text", "yaml"}
PYTHON_TESTED_ELSEWHERE = {"docs/steps.md": "tests/api/clients/tinker_test.py"}
# Flags in the text that no --help lists: those of other programs, and patterns.
OTHER_FLAGS = {
    "--config",
    "--constraint",
    "--include",
    "--mem",
    "--screenshots",
    "--qos",
    "--no_NAME",
    "--NAME",
    "--slurm_",
}

ROWS_OF_IDS = 'cp "$SOURCE/tests/fixtures/models/rows.jsonl" .'
# What the text asks a reader to have before a section's first block, beside the files of Reader.furnish.
GIVEN = {
    "docs/classifiers.md#a-language-model-as-a-classifier": """
        printf 'text,label\\ngood,4.5\\nbad,1\\n' >ratings.csv""",
    "docs/clients.md#steps": "troupe serve --state_dir state --base_model MODEL --cpu_threads 1",
    "docs/data-files.md#data-files": """
        mkdir -p shards/1; cp rows.jsonl shards/1; cp rows.jsonl a.jsonl
        printf 'prompt,completion\\na,b\\n' >b.csv
        cached=~/.cache/huggingface/hub/datasets--openai--gsm8k
        mkdir -p $cached/{refs,snapshots/$COMMIT/main}
        printf $COMMIT >$cached/refs/main; cd $cached/snapshots/$COMMIT
        printf -- '---\\nconfigs:\\n- config_name: main\\n  data_files: main/*\\n---\\n' >README.md
        echo '{"question": "1 + 1?", "answer": "2"}' >main/train.jsonl; cd ~/work""",
    "docs/deepspeed.md#from-deepspeed-accelerate-and-trl": """
        cp examples/chat_tensor_parallel/ds_config.json .
        printf 'distributed_type: DEEPSPEED\\nnum_processes: 2\\n' >accelerate.yaml""",
    "docs/deepspeed.md#published-recipes": """
        printf 'model_name_or_path: a/b\\ndataset_name: a/c\\noutput_dir: recipe\\n' >recipe.yaml
        printf 'push_to_hub: true\\nreport_to: wandb\\n' >>recipe.yaml""",
    "docs/experts.md#expert-parallelism": ROWS_OF_IDS,
    "docs/lora.md#experts-and-routers": ROWS_OF_IDS,
    "docs/protocol.md#the-services-protocol": "troupe serve --state_dir state",
    "docs/sharing.md#sharing-a-service": """
        mkdir -p /etc/troupe /var/lib /srv/troupe /srv/models
        cp -r examples/chat_tensor_parallel/model /srv/models/smol""",
    "docs/sharing.md#a-clients-files": "cp /etc/troupe/server.key .",
    "docs/using.md#generate": "command troupe train job.yaml",
}
# What must hold after a page's last block.
THEN = {
    "README.md": """
        test -s trainer_output/alpaca_lora/adapter_model.safetensors
        for folder in trainer_output/{chat_tensor_parallel,bert_classifier,concurrent_groups} served; do
          test -s $folder/model.safetensors
        done""",
    "docs/walkthrough.md": """
        loss() { command troupe evaluate sums.yaml --model_name_or_path "$1" | cut -d' ' -f2; }
        "$PYTHON" -c "assert 0 < $(loss merged) < $(loss HuggingFaceTB/SmolLM2-135M-Instruct)"
        test -d adapter/checkpoint-12""",
}

TALLY = Counter()


@pytest.fixture(scope="module", autouse=True)
def print_tally():
    yield
    print("\n" + "\n".join(f"{count:4} {what}" for what, count in sorted(TALLY.items())))


def flag_name(word):
    return "--" + word[2:].partition("=")[0].replace("-", "_")


@cache
def flags_of(command):
    """An unknown command fails here."""
    usage = subprocess.run([TROUPE, command, "--help"], capture_output=True, text=True, timeout=PATIENCE)
    assert usage.returncode == 0, usage.stderr
    return set(re.findall(r"^  (?:-h,)?(--\w+)", usage.stdout, re.MULTILINE))


def assert_in_sources(words, *patterns):
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    assert [word for word in words if f'"{word}"' not in text] == [], f"not in {patterns}"


def check_make(words):
    makefile = (ROOT / "Makefile").read_text()
    targets = " ".join(re.findall(r"^([a-z][\w -]*):", makefile, re.MULTILINE)).split()
    for word in [word for word in words if not word.startswith("-")]:
        name, is_variable, _ = word.partition("=")
        assert f"$({name})" in makefile if is_variable else name in targets, f"the Makefile has no {name}"


def check_gpu_check(words):
    assert_in_sources([word for word in words if word.startswith("--")], "tests/cuda/check/options.cpp")
    if "--only" in words:
        assert_in_sources(words[words.index("--only") + 1].split(","), "tests/cuda/check/main.cpp")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Reader:
    """Somebody who follows one page in a new folder."""

    def __init__(self, home):
        self.home = home
        self.folder = home / "work"
        self.ports = {"7447": free_port(), "8000": free_port()}
        self.environment = {
            **{name: value for name, value in os.environ.items() if "SAN_" in name or name.startswith("LD_")},
            "HOME": str(home),
            "TMPDIR": str(home),
            "PATH": str(home / "bin"),
            "PYTHONPATH": str(ROOT / "api/python"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "HF_HUB_OFFLINE": "1",
            "CUDA_VISIBLE_DEVICES": "",
            # Otherwise examples/concurrent_groups/run would build it.
            "PAIR_GATHER": PAIR_GATHER,
            # For shell.sh and GIVEN.
            "COMMIT": COMMIT,
            "SOURCE": str(ROOT),
            "PYTHON": sys.executable,
            "CALLS": str(home / "calls"),
            "SERVICE": str(home / "service"),
            "ONLY_CHECKED": ONLY_CHECKED,
        }
        self.furnish()

    def furnish(self):
        shutil.copytree(ROOT / "examples", self.folder / "examples")
        for folder in ("bin", "service", "work/build"):
            (self.home / folder).mkdir()
        (self.home / "calls").touch()
        (self.folder / "build/troupe").symlink_to(TROUPE)
        programs = {
            "troupe": TROUPE,
            "python3": sys.executable,
            **{tool: shutil.which(tool) for tool in TOOLS},
        }
        for name, path in programs.items():
            (self.home / "bin" / name).symlink_to(path)
        for name, model in HUB.items():
            cached = self.home / ".cache/huggingface/hub" / f"models--{name.replace('/', '--')}"
            for folder in ("refs", "snapshots"):
                (cached / folder).mkdir(parents=True)
            (cached / "snapshots" / COMMIT).symlink_to(model)
            (cached / "refs/main").write_text(COMMIT)

        sums = [(f"{number} + 1 =", f" {number + 1}") for number in range(20)]
        answers = [{"prompt": prompt, "completion": answer} for prompt, answer in sums]
        files = {
            "rows.jsonl": answers[:16],
            "eval.jsonl": answers[16:],
            "test.jsonl": answers[16:],
            "pairs.jsonl": [
                {"prompt": prompt, "chosen": answer, "rejected": " 0"} for prompt, answer in sums
            ],
            "prompts.jsonl": [{"prompt": prompt, "answer": answer.strip()} for prompt, answer in sums[:2]],
            "job.yaml": [{"model_name_or_path": SMOL, "dataset_name": "rows.jsonl", "output_dir": "out"}],
        }
        for name, rows in files.items():
            (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    def confined(self, text):
        text = re.sub(r"(?<![\w./~}])/(etc|srv|var)/", rf"{self.home}/\1/", text)
        text = re.sub(r"(?<=//)(0\.0\.0\.0|HOST)(?=:)", "127.0.0.1", text)
        text = re.sub(r"\b(7447|8000)\b", lambda port: str(self.ports[port[0]]), text)
        return re.sub(r"\bMODEL\b(?![=:])(?<![${]MODEL)", SMOL, text)

    def script_of(self, name, block):
        """Returns the shell text that stands for a block."""
        file = re.match(r"# ([\w-]+\.(?:py|yaml))\n", block.text)
        if file:
            TALLY["blocks saved as files"] += 1
            (self.home / file[1]).write_text(block.text)
            return f"cp ~/{file[1]} .\n"
        if block.language == "sh":
            TALLY["sh blocks"] += 1
            outside = re.findall(r"(?:^|[\s=])(/(?!etc/|srv/|var/|dev/null)\w\S*)", block.text)
            assert not outside, f"{name}:{block.line} would leave the test's folder: {outside}"
            mode = "check" if NEEDS_A_CLUSTER.search(block.text) else "run"
            # start_service goes to the background by itself, once the service listens.
            return f"MODE={mode}\n" + re.sub(
                r" &( +#.*)?$", "", self.confined(block.text), flags=re.MULTILINE
            )
        if block.language == "python" and name not in PYTHON_TESTED_ELSEWHERE:
            TALLY["python blocks run"] += 1
            return f'"$PYTHON" -c {shlex.quote(self.confined(block.text))}\n'
        assert block.language in {*NO_COMMANDS, "python"}, f"{name}:{block.line} is neither run nor checked"
        assert not re.search(r"^(\$ |(build/)?troupe |make )", block.text, re.MULTILINE), (
            f"{name}:{block.line} has a command; mark the block as sh"
        )
        return ""

    def follow(self, name, page):
        """Runs the page's blocks. Returns the words of each call that was left to be checked."""
        script = 'source "$SOURCE/tests/docs/shell.sh"\n'
        given = dict(GIVEN)
        for block in page.blocks:
            script += f"echo '== {name}:{block.line}'; MODE=run\n"
            script += self.confined(given.pop(f"{name}#{block.section}", "")) + "\n"
            script += self.script_of(name, block)
        assert not [key for key in given if key.startswith(f"{name}#")], "GIVEN names a section with no block"
        (self.home / "script").write_text(script + THEN.get(name, "") + "\nstop_service\n")

        with (self.home / "output").open("w") as output:
            shell = subprocess.Popen(
                [shutil.which("bash"), self.home / "script"],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            status = shell.wait(PATIENCE)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        printed = (self.home / "output").read_text(errors="replace")
        assert status == 0, printed[printed.rfind(f"== {name}") :]

        calls = [call.split("\x1f")[:-1] for call in (self.home / "calls").read_text().split("\x1e\x1f")[:-1]]
        for mode, program, *_ in calls:
            TALLY[f"calls in blocks: {mode} {'troupe' if program == 'troupe' else 'other programs'}"] += 1
        return [words for mode, *words in calls if mode == "check"]

    def troupe(self, *words):
        done = subprocess.run(
            [TROUPE, *words], cwd=self.folder, env=self.environment, capture_output=True, timeout=PATIENCE
        )
        assert done.returncode == 0, f"troupe {shlex.join(words)}: {done.stderr.decode()}"

    def check_troupe(self, command="--help", *words):
        """`--help` parses a command's own flags, and `troupe plan` its job file and settings."""
        flags = flags_of(command)
        if words and words[-1].startswith("--") and flag_name(words[-1]) in flags:
            words = words[:-1]  # A switch, or a flag that the text names without its value.
        if not words:
            return
        self.troupe(command, "--help", *words)
        takes_a_job = "--deepspeed" in flags
        if not takes_a_job and command != "serve":
            return
        settings, is_setting = [], takes_a_job
        for word in words:
            if word.startswith("--"):
                is_setting = flag_name(word) not in flags - flags_of("train")
            settings += [word] if is_setting else []
        if not settings:
            return
        if command in ("dpo", "kto", "reward", "grpo"):
            settings += ["--objective", command]
        if "--model_name_or_path" not in settings and not settings[0].endswith(".yaml"):
            settings += ["--model_name_or_path", SMOL]
        self.troupe("plan", *settings)

    def check(self, words):
        """Named sources exist, and the project's own programs and targets take these words."""
        for word in words:
            if re.match(r"(\./)?(\.ci|api|cmake|examples|tests)/", word):
                assert (ROOT / word).exists(), f"{word} does not exist"
        program, *rest = words
        if program in ("troupe", "build/troupe"):
            self.check_troupe(*rest)
        elif program == "make":
            check_make(rest)
        elif program == "troupe-gpu-check/run":
            check_gpu_check(rest)
        elif program == "troupe-gpu-check/rebuild":
            assert (ROOT / "tests/cuda/check/rebuild").exists()
        elif program in ("python", "python3") and rest and (ROOT / rest[0]).is_file():
            assert_in_sources(
                [word for word in rest if word.startswith("--")], f"{Path(rest[0]).parent}/*.py"
            )
        elif program == "ctest" and "--preset" in rest:
            assert_in_sources([rest[rest.index("--preset") + 1]], "CMakePresets.json")
        elif program in ("micromamba", "mpirun", "srun", "sudo", "torchrun"):
            # A user, a group or an environment may have the program's name too.
            names = ("-n", "--name", "-o", "-u")
            inner = [
                at
                for at, word in enumerate(rest[:-1])
                if word in ("troupe", "build/troupe", "make") and words[at] not in names
            ]
            if inner:
                self.check(rest[inner[-1] :])


@pytest.fixture
def reader():
    # Its path is short, since a socket's is limited.
    with tempfile.TemporaryDirectory() as home:
        yield Reader(Path(home).resolve())


@pytest.mark.parametrize("name", PAGES)
def test_commands_run_as_typed_or_are_checked(name, reader):
    page = read_page(name)
    assert not re.search(r"^    +(build/)?(troupe|make) ", page.prose, re.MULTILINE), "fence it as sh"
    for words in reader.follow(name, page):
        reader.check(words)
    for span in page.spans():
        span = re.sub(r'^eval "\$\((.*)\)"$', r"\1", span)
        if span.split()[0] in ("troupe", "build/troupe", *ONLY_CHECKED.split()):
            TALLY["commands in the text, checked"] += 1
            reader.check(shlex.split(reader.confined(span)))


def test_flags_in_the_text_exist():
    usage = subprocess.run([TROUPE, "--help"], capture_output=True, text=True, check=True).stdout
    known = OTHER_FLAGS.union(*map(flags_of, re.findall(r"^  ([a-z]+)  ", usage, re.MULTILINE)))
    for pattern in ("config/compat/*.cpp", "tests/cuda/check/options.cpp", "tests/bench/*.py"):
        for path in ROOT.glob(pattern):
            known |= {
                flag_name("--" + word) for word in re.findall(r'"(?:--)?([a-z][\w-]+)"', path.read_text())
            }
    named = [
        (name, flag)
        for name in PAGES
        for span in read_page(name).spans()
        if span.startswith("--")
        for flag in re.findall(r"(?<!\S)--[\w-]+", span)
    ]
    TALLY["flags in the text, checked"] += len(named)
    assert [(name, flag) for name, flag in named if flag_name(flag) not in known] == []


def test_the_tables_above_name_pages_that_exist():
    assert {key.partition("#")[0] for key in (*GIVEN, *THEN, *PYTHON_TESTED_ELSEWHERE)} <= set(PAGES)
    for name, test in PYTHON_TESTED_ELSEWHERE.items():
        assert name in (ROOT / test).read_text()


@pytest.mark.parametrize(
    "text",
    [
        "```bash\ntroupe demo\n```",
        "```\ntroupe demo\n```",
        "```text\n$ troupe demo\n```",
        "```sh\nsome-new-program\n```",
        "```sh\n/bin/true\n```",
        "```sh\ntroupe data job.yaml --no_such_flag 1\n```",
        "```sh\nsrun troupe train job.yaml --zero_stage 7\n```",
        "```sh\npip install ./api/nothing\n```",
        "`troupe nothing`",
        "`troupe serve --slots many`",
        "`troupe serve --zero_stage many`",
        "`troupe train missing.yaml`",
        "`make nothing`",
        "`make test NOTHING=1`",
    ],
)
def test_a_wrong_page_fails(text, reader, monkeypatch):
    monkeypatch.setitem(globals(), "TALLY", Counter())
    (reader.home / "wrong.md").write_text(f"# Wrong\n{text}\n")
    with pytest.raises(AssertionError):
        test_commands_run_as_typed_or_are_checked(str(reader.home / "wrong.md"), reader)
