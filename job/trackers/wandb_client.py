"""The side process of report_to wandb. It makes the calls that wandb_tracker.cpp sends over a socket.

It is compiled into the program and runs under the user's Python, so it keeps to ASCII and to Python 3.8.
"""

import json
import os
import select
import signal
import socket
import sys
import threading
from typing import Any

MARK = "troupe_recipe"
STEP = "train/global_step"


class Client:
    def open(self, arguments: Any) -> Any:
        import wandb

        self.run = run = wandb.init(**arguments)
        loss = run.summary.get("train/loss")
        return {
            "mark": str(run.config.get(MARK, "")),
            "last_step": int(run.summary.get(STEP, -1)),
            "last_loss": loss if isinstance(loss, (int, float)) else None,
            "next_row": run.starting_step,
            "place": (not run.offline and run.url) or os.path.dirname(run.dir),
        }

    def leave(self, mark: str) -> None:
        self.run.config.update({MARK: mark}, allow_val_change=True)
        self.run.finish()

    def adopt(self, mark: str, config: Any) -> None:
        self.run.config.update({**config, MARK: mark}, allow_val_change=True)
        self.run.define_metric(STEP)
        self.run.define_metric("*", step_metric=STEP, step_sync=True)

    def log(self, rows: Any, summary: Any) -> None:
        for row in rows:
            self.run.log(row["values"], step=row["number"], commit=True)
        for key, value in summary.items():
            self.run.summary[key] = value

    def finish(self, exit_code: int) -> None:
        self.run.finish(exit_code=exit_code)


def describe(error: Exception) -> Any:
    if isinstance(error, ModuleNotFoundError) and error.name == "wandb":
        way_out = "run `pip install wandb`, or activate an environment that has it"
        return {"error": f"{sys.executable} has no wandb package; {way_out}"}
    kinds = [kind.__name__ for kind in type(error).__mro__]
    reason = f"{kinds[0]}: {str(error)[:600].rstrip('.')}"
    if "UsageError" in kinds or "AuthenticationError" in kinds:
        reason += "; check `wandb login` or WANDB_API_KEY, or set WANDB_MODE=offline"
    return {"error": reason, "may_mend": "CommError" in kinds}


def exit_with_job(channel: socket.socket) -> None:
    """A call may hang for as long as the server is down, and must not outlive a job that is killed."""
    hang_up = select.poll()
    hang_up.register(channel, select.POLLHUP)
    hang_up.poll()
    os._exit(1)


def main() -> None:
    # A scheduler signals every process of a job, which then still has its last steps to report.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    del sys.argv[1:]
    threading.Thread(target=exit_with_job, args=[channel], daemon=True).start()
    client = Client()
    for line in channel.makefile("rb"):
        request = json.loads(line)
        call = request.pop("call")
        try:
            reply = getattr(client, call)(**request) or {}
        except Exception as error:
            reply = describe(error)
        channel.sendall(json.dumps(reply).encode() + b"\n")
        if call == "finish":
            return


if __name__ == "__main__":
    main()
