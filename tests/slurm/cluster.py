"""A Slurm cluster on this host: munged, slurmctld and a slurmd for each node, all with private ports."""

import getpass
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

NODES = ("n1", "n2", "n3")
PATIENCE = 60

# The nodes claim cores that the host lacks, and need no cgroups. The short times let a test see a lost node
# or a requeued job within seconds.
CONFIGURATION = """
ClusterName=troupe
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=5
ReturnToService=2
{nodes}
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=spare Nodes=ALL PriorityTier=1 PreemptMode=CANCEL GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(holds: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.2)


def descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children.setdefault(int(stat.read_text().rpartition(")")[2].split()[1]), []).append(
                int(stat.parent.name)
            )
    found = list(children.get(ancestor, []))
    for process in found:
        found += children.get(process, [])
    return found


class Daemon:
    """Its keeper adopts the processes that leave their parents, so all of them can be found and ended."""

    KEEPER = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
subprocess.Popen(sys.argv[1:])
try:
    while True:
        os.wait()
except ChildProcessError:
    pass
"""

    def __init__(self, command: list[str], environment: dict[str, str], output: Path) -> None:
        with output.open("a") as file:
            self.keeper = subprocess.Popen(
                ["/usr/bin/python3", "-c", self.KEEPER, *command],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def end(self, how: signal.Signals = signal.SIGKILL) -> None:
        """Signals it, and all that it has started, until they are gone."""
        while self.keeper.poll() is None:
            for process in descendants(self.keeper.pid):
                with suppress(ProcessLookupError):
                    os.kill(process, how)
            with suppress(subprocess.TimeoutExpired):
                self.keeper.wait(1)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.daemons: dict[str, Daemon] = {}
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("SLURM", "SBATCH", "SQUEUE", "SCANCEL", "SINFO", "TROUPE"))
        }
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        host = socket.gethostname().partition(".")[0]
        port, *ports = free_ports(1 + len(NODES))
        nodes = "\n".join(
            f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={own} CPUs=2"
            for name, own in zip(NODES, ports, strict=True)
        )
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, port=port, user=getpass.getuser(), folder=folder, nodes=nodes)
        )
        for name in ("state", *NODES):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))

    def start(self) -> None:
        # With --force, munged takes a socket in a folder that no other user can enter.
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed", "log")]
        self._start("munged", "munged", "-F", "--force", f"--socket={self.folder}/munge.socket", *files)
        wait_until((self.folder / "munge.socket").exists, "munged listened")
        self.restore()

    def stop(self) -> None:
        for name in reversed(list(self.daemons)):
            self.daemons.pop(name).end()

    def run(self, *words: object) -> str:
        command = [str(word) for word in words]
        done = subprocess.run(
            command, env=self.environment, cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def jobs(self, states: str = "all") -> dict[int, str]:
        """The name of each job, by its id."""
        lines = self.run("squeue", "--noheader", f"--states={states}", "--format=%i %j").splitlines()
        return {int(line.split()[0]): line.split()[1] for line in lines}

    def show(self, job: int, field: str) -> str:
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={field}:80")

    def nodes_of(self, job: int) -> list[str]:
        """The batch host comes first."""
        return self.run("scontrol", "show", "hostnames", self.show(job, "NodeList")).split()

    def stop_controller(self) -> None:
        self.daemons.pop("slurmctld").end(signal.SIGTERM)

    def start_controller(self) -> None:
        self._start("slurmctld", "slurmctld", "-D")
        ping = ["scontrol", "ping"]
        wait_until(
            lambda: b"is UP" in subprocess.run(ping, env=self.environment, capture_output=True).stdout,
            "slurmctld answered",
        )

    def cut_power(self, node: str) -> None:
        self.daemons.pop(node).end()

    def mark_down(self, node: str) -> None:
        """As slurmctld would after SlurmdTimeout."""
        self.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=lost")

    def bring_back(self, node: str) -> None:
        self._start(node, "slurmd", "-D", "-c", "-N", node)

    def restore(self) -> None:
        """Leaves every daemon running, and every node idle."""
        if "slurmctld" not in self.daemons:
            self.start_controller()
        self.run("scancel", "--me")
        for node in NODES:
            if node not in self.daemons:
                self.mark_down(node)
                self.bring_back(node)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%T") == "idle", "all nodes were idle")

    def _start(self, name: str, program: str, *words: str) -> None:
        self.daemons[name] = Daemon(
            [f"/usr/sbin/{program}", *words], self.environment, self.folder / f"{name}.out"
        )
