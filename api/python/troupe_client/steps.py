"""The step service's operations: the loop is yours, and the base model is the service's."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

from .connection import TRIES, Connection, FilePath
from .errors import Refused, TroupeError
from .pipeline import Lane, Pipeline
from .step_records import (
    Base,
    Datum,
    Samples,
    SaveInfo,
    Scores,
    Updated,
    as_list,
    binary_of,
    datum_fields,
    samples_from,
    save_from,
    scores_from,
)

T = TypeVar("T")
Loss = Literal["cross_entropy", "importance_sampling", "ppo", "cispo"]

# A service frees a silent session by itself, so closing does not wait long for one that is down.
FINISH_SECONDS = 5.0


class Sampler:
    """Weights that later training does not change. Any thread may use it."""

    def __init__(self, pipeline: Pipeline, sampler_id: str) -> None:
        self.id = sampler_id
        self._pipeline = pipeline
        self._lane = Lane()
        self._numbers = itertools.count()

    def sample(
        self,
        tokens: Sequence[int],
        *,
        samples: int = 1,
        max_tokens: int | None = None,
        seed: int | None = None,
        temperature: float = 1,
        top_k: int = 0,
        top_p: float = 1,
        stop_at_end_of_text: bool = True,
        stop_ids: Sequence[int] = (),
        stop_texts: Sequence[str] = (),
        prompt_logprobs: bool = False,
        prompt_logprobs_last: int | None = None,
    ) -> Future[Samples]:
        """Temperature 0 is greedy. `prompt_logprobs_last` scores only so many of the prompt's last tokens."""
        fields = {
            "sampler": self.id,
            "number": next(self._numbers),
            "tokens": binary_of("tokens", "i", tokens),
            "samples": samples,
            "max_tokens": max_tokens,
            "seed": seed,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "stop_at_end_of_text": stop_at_end_of_text,
            "stop_ids": binary_of("stop_ids", "i", stop_ids),
            "stop_texts": stop_texts,
            "prompt_logprobs": prompt_logprobs,
            "prompt_logprobs_last": prompt_logprobs_last,
        }
        return self._pipeline.send(self._lane, "sample", fields, samples_from)


class Model:
    """A LoRA adapter in training. Its calls return at once, and run in the order in which they were made.

    A call that is refused changes nothing, and those after it still run.
    """

    def __init__(self, pipeline: Pipeline, model_id: str, new_number: Callable[[], int]) -> None:
        self.id = model_id
        self._pipeline = pipeline
        self._lane = Lane(is_numbered=True)
        self._new_number = new_number

    def forward(
        self, data: Iterable[Datum], loss: Loss = "cross_entropy", config: Mapping[str, float] | None = None
    ) -> Future[Scores]:
        return self._pass("forward", data, loss, config)

    def forward_backward(
        self, data: Iterable[Datum], loss: Loss = "cross_entropy", config: Mapping[str, float] | None = None
    ) -> Future[Scores]:
        """Adds the gradient of the summed loss to those since the last `optim_step`."""
        return self._pass("forward_backward", data, loss, config)

    def backward(self, data: Sequence[Datum], gradients: Sequence[Sequence[float]]) -> Future[Scores]:
        """For a loss of your own. `gradients` has its derivative by each of the `logprobs` of `forward`."""
        if len(gradients) != len(data):
            raise ValueError(f"gradients has {len(gradients)} lists, and data {len(data)}; give one for each")
        return self.forward_backward(
            Datum(datum.tokens, datum.targets, weights=[-value for value in as_list(row)])
            for datum, row in zip(data, gradients)
        )

    def optim_step(
        self,
        *,
        learning_rate: float = 1e-4,
        beta1: float = 0.9,
        beta2: float = 0.95,
        epsilon: float = 1e-12,
        weight_decay: float = 0,
        max_norm: float = 0,
    ) -> Future[Updated]:
        """A step of AdamW, which clears the gradient. A `max_norm` of 0 turns clipping off."""
        return self._send(
            "optim_step",
            lambda result: Updated(float(result["gradient_norm"])),
            learning_rate=learning_rate,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            weight_decay=weight_decay,
            max_norm=max_norm,
        )

    def save_state(self, name: str, *, overwrite: bool = False) -> Future[str]:
        """Saves the adapter and its optimizer. The result is a path for `Session.load_model`."""
        return self._save("weights", name, overwrite)

    def save_for_sampler(self, name: str) -> Future[str]:
        """Replaces any of that name. The result is a path for `Session.create_sampler`."""
        return self._save("sampler_weights", name, True)

    def save_adapter(self, name: str) -> Future[str]:
        """Saves or replaces a PEFT folder. The result is a path for `Session.download_adapter`."""
        return self._save("external_weights", name, True)

    def sampler(self) -> Future[Sampler]:
        """A sampler with the weights as they are after the calls so far. It ends with the session."""
        return self._send(
            "save",
            lambda result: Sampler(self._pipeline, result["sampler"]),
            sampler_number=self._new_number(),
        )

    def _pass(
        self, op: str, data: Iterable[Datum], loss: str, config: Mapping[str, float] | None
    ) -> Future[Scores]:
        rows = [datum_fields(index, datum, loss) for index, datum in enumerate(data)]
        return self._send(op, scores_from, loss=loss, config=dict(config or {}), data=rows)

    def _save(self, kind: str, name: str, overwrite: bool) -> Future[str]:
        return self._send("save", itemgetter("path"), kind=kind, name=name, overwrite=overwrite)

    def _send(self, op: str, read: Callable[[dict[str, Any]], T], **fields: object) -> Future[T]:
        return self._pipeline.send(self._lane, op, {"model": self.id, **fields}, read)


class Session:
    """Keeps its models and samplers alive on the service until it is closed. Any thread may use it.

    Its own methods block, and may raise Refused or NoAnswer, as may the result of any future. A future's
    callbacks run on the session's thread, and must not wait for another future.
    """

    def __init__(self, connection: Connection) -> None:
        self._pipeline = Pipeline(connection)
        self._new_number = itertools.count().__next__
        try:
            self.base = Base.from_reply(self._ask("describe")["base"])
            self.id: str = self._ask("open_session")["session"]
        except BaseException:
            self._pipeline.close()
            raise
        self._pipeline.session = self.id

    def __enter__(self) -> Session:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.close(wait=error is None)

    def close(self, *, wait: bool = True) -> None:
        """Waits for all futures, unless told not to, and frees the models and samplers. Saves stay."""
        try:
            if wait:
                self._pipeline.drain()
            with contextlib.suppress(TroupeError, concurrent.futures.TimeoutError):
                self._pipeline.send(Lane(), "finish_session", {"session": self.id}, dict).result(
                    FINISH_SECONDS
                )
        finally:
            self._pipeline.close()

    def create_model(
        self,
        *,
        rank: int = 32,
        seed: int | None = None,
        attention: bool = True,
        mlp: bool = True,
        head: bool = True,
    ) -> Model:
        """A new adapter on the given parts of the base."""
        return self._open("create_model", rank=rank, seed=seed, attention=attention, mlp=mlp, head=head)

    def load_model(self, path: str, *, with_optimizer: bool = True) -> Model:
        """A new model that goes on from the result of `Model.save_state`."""
        return self._open("load_model", path=path, with_optimizer=with_optimizer)

    def create_sampler(self, path: str | None = None) -> Sampler:
        """Of the result of `Model.save_for_sampler`, or else of the base model."""
        reply = self._ask("create_sampler", session=self.id, number=self._new_number(), path=path)
        return Sampler(self._pipeline, reply["sampler"])

    def saves(self, model_id: str | None = None) -> list[SaveInfo]:
        """Oldest first: those of one model, or all of this client's key, from any session."""
        return [save_from(each) for each in self._ask("list_saves", model=model_id)["saves"]]

    def delete_save(self, path: str) -> None:
        self._ask("delete_save", path=path)

    def download_adapter(self, path: str, folder: FilePath) -> Path:
        """Copies the result of `Model.save_adapter` into a folder that is new or empty, and returns that.

        The folder gets all files or none, and all are of one revision of the save.
        """
        target = Path(folder).resolve()
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise FileExistsError(f"{folder} is in use; give a folder that is new or empty")
        target.parent.mkdir(parents=True, exist_ok=True)
        for tries in itertools.count(1):
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
                try:
                    self._download(path, Path(scratch, "files"))
                except Refused as error:
                    if error.code == "conflict" and tries < TRIES:
                        continue
                    raise
                os.replace(Path(scratch, "files"), target)
                break
        return target

    def _download(self, path: str, folder: Path) -> None:
        listing = self._ask("list_files", path=path)
        folder.mkdir()
        for name, size in listing["files"].items():
            if Path(name).name != name or name in ("", ".."):
                raise TroupeError(f"the service names a file {name!r}, which is not a plain name")
            with open(folder / name, "wb") as file:
                while (offset := file.tell()) < size:
                    piece = self._ask(
                        "read_file", path=path, revision=listing["revision"], name=name, offset=offset
                    )
                    if not file.write(piece["data"]):
                        raise TroupeError(f"{name} ends after {offset} of its {size} bytes")

    def _open(self, op: str, **fields: object) -> Model:
        result = self._ask(op, session=self.id, number=self._new_number(), **fields)
        return Model(self._pipeline, result["model"], self._new_number)

    def _ask(self, op: str, **fields: object) -> dict[str, Any]:
        return self._pipeline.send(Lane(), op, fields, dict).result()
