"""What the step service takes and gives."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from .records import Record


@dataclass(frozen=True)
class Datum:
    """Position i of `tokens` predicts `targets[i]`. A NumPy array or a tensor serves for any list.

    cross_entropy takes `weights`, by default all 1. The other losses take `advantages`, and the `logprobs`
    with which the targets were sampled.
    """

    tokens: Sequence[int]
    targets: Sequence[int]
    weights: Sequence[float] | None = None
    advantages: Sequence[float] | None = None
    logprobs: Sequence[float] | None = None


@dataclass(frozen=True)
class Scores:
    """`loss` is the sum over all positions, and `logprobs` has a list for each datum."""

    loss: float
    logprobs: list[list[float]]


@dataclass(frozen=True)
class Updated:
    """The norm is that before clipping."""

    gradient_norm: float


@dataclass(frozen=True)
class SampledSequence:
    """It ends with its stop token, unless it is `cut` at its greatest length."""

    tokens: list[int]
    logprobs: list[float]
    cut: bool


@dataclass(frozen=True)
class Samples:
    """`prompt_logprobs` is empty unless it was asked for, and has NaN for a token that was not scored."""

    sequences: list[SampledSequence]
    prompt_logprobs: list[float]


@dataclass(frozen=True)
class Base(Record):
    name: str
    tokenizer: str
    vocabulary: int
    max_length: int
    max_rank: int


@dataclass(frozen=True)
class AdapterShape(Record):
    rank: int
    attention: bool
    mlp: bool
    head: bool


@dataclass(frozen=True)
class SaveInfo(Record):
    path: str
    kind: Literal["weights", "sampler_weights", "external_weights"]
    adapter: AdapterShape
    updates: int
    bytes: int
    time: float


@dataclass(frozen=True)
class RanksInfo(Record):
    state: Literal["loading", "ready", "restarting"]
    problem: str
    processes: list[int]
    restarts: int
    device_bytes: int
    passes: int
    shared_passes: int
    adapters_on_device: int
    adapters_on_host: int
    adapters_on_disk: int


@dataclass(frozen=True)
class ModelInfo(Record):
    id: str
    rank: int
    updates: int
    pending_requests: int
    loss: float | None
    problem: str


@dataclass(frozen=True)
class ClientInfo(Record):
    session: str
    owner: str
    pending_requests: int
    pending_tokens: int
    trained_tokens: int
    sampled_tokens: int
    tokens_per_second: float
    samplers: int
    models: list[ModelInfo]


@dataclass(frozen=True)
class Overview:
    base: Base
    ranks: RanksInfo
    trained_tokens: int
    sampled_tokens: int
    clients: list[ClientInfo]


def as_list(values: Any) -> list[Any]:
    return list(values.tolist() if hasattr(values, "tolist") else values)


def binary_of(name: str, code: Literal["i", "f"], values: Sequence[float]) -> bytes:
    try:
        numbers = array(code, as_list(values))
    except (OverflowError, TypeError) as error:
        wanted = "integers of 32 bits" if code == "i" else "numbers"
        raise ValueError(f"{name} takes a flat list of {wanted}: {error}") from None
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tobytes()


def numbers_in(code: Literal["i", "f"], binary: bytes) -> list[Any]:
    numbers = array(code, binary)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tolist()


def datum_fields(index: int, datum: Datum, loss: str) -> dict[str, bytes]:
    fields = {
        "tokens": binary_of(f"tokens of datum {index}", "i", datum.tokens),
        "targets": binary_of(f"targets of datum {index}", "i", datum.targets),
    }
    inputs = {"weights": datum.weights, "advantages": datum.advantages, "logprobs": datum.logprobs}
    if loss == "cross_entropy" and datum.weights is None:
        inputs["weights"] = [1.0] * len(datum.targets)
    for name, values in inputs.items():
        if values is not None:
            fields[name] = binary_of(f"{name} of datum {index}", "f", values)
    return fields


def scores_from(result: Mapping[str, Any]) -> Scores:
    return Scores(float(result["loss"]), [numbers_in("f", row) for row in result["logprobs"]])


def samples_from(result: Mapping[str, Any]) -> Samples:
    sequences = [
        SampledSequence(numbers_in("i", each["tokens"]), numbers_in("f", each["logprobs"]), each["cut"])
        for each in result["sequences"]
    ]
    return Samples(sequences, numbers_in("f", result["prompt_logprobs"]))


def save_from(reply: Mapping[str, Any]) -> SaveInfo:
    return SaveInfo.from_reply({**reply, "adapter": AdapterShape.from_reply(reply["adapter"])})


def overview_from(reply: Mapping[str, Any]) -> Overview:
    clients = [
        ClientInfo.from_reply({**client, "models": [ModelInfo.from_reply(each) for each in client["models"]]})
        for client in reply["clients"]
    ]
    base, ranks = Base.from_reply(reply["base"]), RanksInfo.from_reply(reply["ranks"])
    return Overview(base, ranks, reply["trained_tokens"], reply["sampled_tokens"], clients)
