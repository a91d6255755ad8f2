"""What passes between `LanguageModel` and a back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from lightning_app.data.images import Sample


@dataclass(frozen=True)
class Request:
    prompt: str
    image: Sample | None
    max_tokens: int
    choices: tuple[str, ...] = ()  # the words that may answer it; any text may if there are none
    attempt: int = 0

    @property
    def temperature(self) -> float:
        """A second attempt samples, since it would otherwise repeat the first."""
        return 0.7 if self.attempt else 0.0


@dataclass(frozen=True)
class NoReply:
    """A request that did not finish, and so is not cached."""

    reason: str


# Text, or the probability of each choice from a back end that sees the logits.
Reply = str | list[float]
Receive = Callable[[Sequence[tuple[Request, Reply | NoReply]]], None]


class Backend(Protocol):
    identity: str  # everything but the request that shapes a reply

    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        """Hand over each reply as soon as it is known, from any thread."""
