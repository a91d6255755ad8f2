"""A model at an OpenAI-compatible endpoint."""

import base64
import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import openai

from lightning_app.data.images import Sample
from lightning_app.errors import InputError
from lightning_app.files import fingerprint
from lightning_app.language.requests import NoReply, Receive, Request

TIMEOUT_S = 120.0
RETRIES = 5  # of rate limits, time-outs and server errors; the client backs off between them
_MOST_FAILURES_IN_A_ROW = 32
_LONGEST_SIDE = 1024


class Endpoint:
    def __init__(self, model: str, url: str, concurrency: int) -> None:
        self.model, self.url, self.concurrency = model, _checked(url), concurrency
        self.identity = fingerprint("endpoint", self.url, model)
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("OPENAI_API_KEY holds a character that no key has: set it again.")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # The client insists on one, and local servers do not.
            timeout=TIMEOUT_S,
            max_retries=RETRIES,
        )
        self._failures_in_a_row = 0

    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        def ask(request: Request) -> None:
            reply = self._complete(request)
            receive([(request, reply)])
            self._stop_if_broken(reply)

        pool = ThreadPoolExecutor(self.concurrency)
        try:
            for done in as_completed([pool.submit(ask, request) for request in requests]):
                done.result()
        finally:  # Requests under way are paid for, so their replies still reach the cache.
            pool.shutdown(cancel_futures=True)

    def _complete(self, request: Request) -> str | NoReply:
        content: Any = request.prompt
        if request.image:
            image = {"type": "image_url", "image_url": {"url": _data_url(request.image)}}
            content = [image, {"type": "text", "text": request.prompt}]
        try:
            completion = self._client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": content}],
                max_tokens=request.max_tokens,
                temperature=request.temperature,
            )
            return self._without_key(completion.choices[0].message.content or "")
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self.url} refused access: check OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self.url} has no model {self.model}: check its name, and the URL, which "
                "usually ends in /v1."
            ) from None
        except openai.APITimeoutError:
            return NoReply("timed out")
        except openai.APIConnectionError:
            raise InputError(f"Cannot reach {self.url}: check the URL and the server.") from None
        except openai.APIError as error:
            return NoReply(" ".join(self._without_key(error.message).split())[:300])
        except (ValueError, TypeError, AttributeError, LookupError):  # The client checks nothing.
            return NoReply("the reply is not a chat completion")

    def _stop_if_broken(self, reply: str | NoReply) -> None:
        self._failures_in_a_row = self._failures_in_a_row + 1 if isinstance(reply, NoReply) else 0
        if isinstance(reply, NoReply) and self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            raise InputError(
                f"{self.url} fails every request ({reply.reason}): mend that and run again; "
                "the answers so far are kept."
            )

    def _without_key(self, text: str) -> str:
        """Servers quote keys in their errors. A very short one is a placeholder, and a word."""
        text = text.strip()
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in {"http", "https"} and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable():
        raise InputError("The endpoint is not a URL: give one such as http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("Give the endpoint with no password or query: set OPENAI_API_KEY instead.")
    return url.rstrip("/")


@lru_cache(maxsize=8)
def _data_url(sample: Sample) -> str:
    """Only the pixels leave the machine, and none of the file's metadata."""
    image = sample.decode(_LONGEST_SIDE)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.info.clear()
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
