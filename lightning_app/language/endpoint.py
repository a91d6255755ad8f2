"""A chat model at an OpenAI-compatible endpoint."""

import base64
import io
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import openai

from lightning_app.data.images import Sample
from lightning_app.errors import InputError
from lightning_app.files import fingerprint
from lightning_app.language.model import LanguageModel, NoReply, Question, Receive

TIMEOUT_S = 120.0
RETRIES = 5  # after rate limits, time-outs and server errors, with backoff
_MAX_CONSECUTIVE_FAILURES = 32
_MAX_IMAGE_SIDE = 1024
_REASONING_TOKENS = 4096  # added to a reasoning model's limit, since its reasoning counts too
_WORD = re.compile("[a-z]{,15}")
_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated", re.IGNORECASE)


class Endpoint(LanguageModel):
    """Sends chat completion requests to `url`, with the key in OPENAI_API_KEY."""

    def __init__(self, name: str, url: str, concurrency: int) -> None:
        self.url, self.concurrency = _validate_url(url), concurrency
        super().__init__(name, fingerprint("endpoint", self.url, name))
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError("OPENAI_API_KEY contains an invalid character: set it again.")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",  # The client requires a key; local servers do not.
            timeout=TIMEOUT_S,
            max_retries=RETRIES,
        )
        self._consecutive_failures = 0
        # What the replies so far have shown about the model.
        self._refused: set[str] = set()  # the parameters that it does not support
        self._is_reasoning_model = False

    def send(self, questions: Sequence[Question], receive: Receive) -> None:
        """Send the questions concurrently, passing each reply to `receive` as it arrives."""

        def ask(question: Question) -> None:
            reply = self._complete(question)
            receive([question], [reply])
            self._stop_if_broken(reply)

        pool = ThreadPoolExecutor(self.concurrency)
        try:
            for done in as_completed([pool.submit(ask, question) for question in questions]):
                done.result()
        finally:  # Running requests are already paid for, so wait until their replies are cached.
            pool.shutdown(cancel_futures=True)

    def _complete(self, question: Question) -> str | NoReply:
        """Send one request and return its text, or NoReply if only this request failed.

        Errors that would affect every request raise InputError.
        """
        content: Any = question.prompt
        if question.image:
            image = {"type": "image_url", "image_url": {"url": _data_url(question.image)}}
            content = [image, {"type": "text", "text": question.prompt}]
        try:
            return self._answer(content, question)
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise InputError(f"{self.url} refused access: check OPENAI_API_KEY.") from None
        except openai.NotFoundError:
            raise InputError(
                f"{self.url} has no model {self.name}: check its name, and the URL, which "
                "usually ends in /v1."
            ) from None
        except openai.APITimeoutError:
            return NoReply("timed out")
        except openai.APIConnectionError:
            raise InputError(f"Cannot reach {self.url}: check the URL and the server.") from None
        except openai.APIError as error:
            return NoReply(" ".join(self._redact_key(error.message).split())[:300])
        except (ValueError, TypeError, AttributeError, LookupError):  # a malformed response
            return NoReply("the reply is not a chat completion")

    def _answer(self, content: Any, question: Question) -> str | NoReply:
        """Return the text of a completion, without any reasoning.

        A model that reaches the token limit before it answers is asked again with more tokens.
        """
        for allow_reasoning in (self._is_reasoning_model, True):
            choice = self._create(content, question, allow_reasoning).choices[0]
            if text := _REASONING.sub("", choice.message.content or "").strip():
                self._is_reasoning_model |= allow_reasoning
                # A placeholder key, such as `anything`, may be a word of the answer.
                return text if _WORD.fullmatch(self._key) else self._redact_key(text)
            if choice.finish_reason != "length":
                return NoReply("the reply is empty")
            if allow_reasoning or "max_tokens" in self._refused:  # It already had the extra tokens.
                break
        return NoReply("the reply is empty: the model used all its tokens before it answered")

    def _create(self, content: Any, question: Question, allow_reasoning: bool) -> Any:
        """Request a completion, replacing or dropping the parameters that the model refuses."""
        while True:
            options: dict[str, Any] = {}
            if "max_tokens" in self._refused:  # as OpenAI's reasoning models do
                options["max_completion_tokens"] = question.max_tokens + _REASONING_TOKENS
            else:
                options["max_tokens"] = question.max_tokens + _REASONING_TOKENS * allow_reasoning
            if "temperature" not in self._refused:
                options["temperature"] = question.temperature
            try:
                return self._client.chat.completions.create(
                    model=self.name, messages=[{"role": "user", "content": content}], **options
                )
            except openai.BadRequestError as error:
                optional = options.keys() & {"max_tokens", "temperature"}
                named = {name for name in optional if name in error.message}
                if not (named and _UNSUPPORTED.search(error.message)):
                    raise
                self._refused |= named

    def _stop_if_broken(self, reply: str | NoReply) -> None:
        """Count consecutive failures, and raise InputError if there are too many."""
        if not isinstance(reply, NoReply):
            self._consecutive_failures = 0
            return
        self._consecutive_failures += 1
        if self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
            raise InputError(
                f"{self.url} fails every request ({reply.reason}): fix that and run again. "
                "The answers so far are cached."
            )

    def _redact_key(self, text: str) -> str:
        """Remove the API key from a text, since servers may quote it in errors.

        A very short key is left in place: it is a placeholder, and may be an ordinary word.
        """
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _validate_url(url: str) -> str:
    """Check that `url` is HTTP(S) without credentials or a query. Strip trailing slashes."""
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
    """Encode an image as a downscaled JPEG data URL, without any of the file's metadata."""
    image = sample.decode(_MAX_IMAGE_SIDE)
    image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
    image.info.clear()
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
