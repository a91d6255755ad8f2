"""The types exchanged between `LanguageModel` and its back ends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lightning_app.data.images import Sample


@dataclass(frozen=True)
class Request:
    """One call to a model. `attempt` counts from 0, and rises after an invalid reply."""

    prompt: str
    image: Sample | None
    max_tokens: int
    choices: tuple[str, ...] = ()  # the allowed answers, or empty for free text
    attempt: int = 0

    @property
    def temperature(self) -> float:
        """The sampling temperature: 0 at first, and higher on retries so that the reply differs."""
        return 0.7 if self.attempt else 0.0


@dataclass(frozen=True)
class NoReply:
    """The result of a request that failed. It is not cached."""

    reason: str


# Generated text, or the probability of each choice if the back end has access to the logits.
Reply = str | list[float]
Receive = Callable[[Sequence[tuple[Request, Reply | NoReply]]], None]


def is_empty(reply: Reply) -> bool:
    """Return whether a reply is blank text, which is never an answer."""
    return isinstance(reply, str) and not reply.strip()


class Backend(Protocol):
    """The interface of a local model or an endpoint."""

    identity: str  # a fingerprint of everything that affects a reply, apart from the request

    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        """Run the requests, calling `receive` (from any thread) as soon as replies are ready."""
