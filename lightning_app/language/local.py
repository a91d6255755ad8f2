"""The back end for a chat model that runs locally through transformers."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

import torch

from lightning_app.data.images import Sample
from lightning_app.embedding.hub import find_model, loading
from lightning_app.embedding.precision import best_device, choose_dtype
from lightning_app.errors import InputError
from lightning_app.files import fingerprint
from lightning_app.language.requests import Receive, Reply, Request

_BATCH_SIZE = 16
_PLACEHOLDER = "IMAGETAXA_PROMPT"


class Local:
    """Runs a model given by hub name or folder. The weights load on the first uncached request."""

    def __init__(self, model: str) -> None:
        self.pretrained = find_model(model)
        self.device = best_device()
        self.dtype = choose_dtype("auto", self.device)
        self.identity = fingerprint("local", self.pretrained.digest, self.dtype)
        self._has_vision = "vision_config" in self.pretrained.config

    @torch.no_grad()
    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        """Run the requests in batches, passing each batch's replies to `receive`.

        Consecutive requests about the same image share one forward pass over it.
        """
        for (image, *_), run in groupby(requests, lambda r: (r.image, r.max_tokens, r.attempt)):
            group = list(run)
            head, tail = self._template_parts(image)
            start = self._inputs(head.rstrip(" "), image)
            space = head.removeprefix(head.rstrip(" "))
            rows = [self._tokens(space + r.prompt, True) + self._tokens(tail) for r in group]
            # With an image, no prompt tokens are shared. A resumed job may send only the later
            # batches, and a different prefix would change their floating-point rounding.
            shared = [] if image else _common_prefix(rows)[:-1]
            prefix, kv_cache = self._prefill(start, shared)
            for first in range(0, len(group), _BATCH_SIZE):
                batch = group[first : first + _BATCH_SIZE]
                suffixes = [row[len(shared) :] for row in rows[first : first + _BATCH_SIZE]]
                replies = self._generate(prefix, deepcopy(kv_cache), suffixes, batch)
                receive(list(zip(batch, replies, strict=True)))

    def _template_parts(self, image: Sample | None) -> list[str]:
        """Return the chat template's text before and after the prompt.

        The prompt is tokenized separately, so that special tokens in it are treated as plain text.
        """
        if image and not self._has_vision:
            raise InputError(f"{self.pretrained.name} is text-only: use a vision-language model.")
        parts = [{"type": "image"}] * bool(image) + [{"type": "text", "text": _PLACEHOLDER}]
        chat = [{"role": "user", "content": parts if self._has_vision else _PLACEHOLDER}]
        with loading(self.pretrained):
            text = self._processor.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False
            )
        return text.split(_PLACEHOLDER)

    def _inputs(self, text: str, image: Sample | None) -> Any:
        """Return the model inputs for a text and an optional image."""
        images = {"images": [image.decode(1024)]} if image else {}
        return self._processor(text=text, **images, add_special_tokens=False, return_tensors="pt")

    def _tokens(self, text: str, plain: bool = False) -> list[int]:
        """Tokenize a text. With `plain`, special tokens in it are treated as ordinary text."""
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain)

    def _prefill(self, start: Any, shared: list[int]) -> tuple[list[int], Any]:
        """Run the model on the prompts' common prefix. Return its token ids and its KV cache.

        The prefix is the model inputs `start`, followed by the token ids `shared`.
        """
        prefix = start["input_ids"][0].tolist() + shared
        for name in [name for name in start if name.endswith("token_type_ids")]:
            start[name] = torch.nn.functional.pad(start[name], (0, len(shared)))
        start["input_ids"] = torch.tensor([prefix])
        start["attention_mask"] = torch.ones_like(start["input_ids"])
        if "pixel_values" in start:
            start["pixel_values"] = start["pixel_values"].to(self.dtype)
        output = self._model(**start.to(self.device), use_cache=True, logits_to_keep=1)
        return prefix, output.cache

    def _generate(
        self, prefix: list[int], kv_cache: Any, suffixes: list[list[int]], requests: list[Request]
    ) -> list[Reply]:
        """Generate a batch of replies from a cached prefix and each prompt's remaining tokens.

        Padding goes between the prefix and the suffix, so that all rows can use the same KV cache.
        A request with choices gets their next-token probabilities instead of text.
        """
        pad_lengths = [max(map(len, suffixes)) - len(suffix) for suffix in suffixes]
        rows = list(zip(pad_lengths, suffixes, strict=True))
        pad = self._tokenizer.eos_token_id
        tokens = [prefix + [pad] * padding + suffix for padding, suffix in rows]
        mask = [[1] * len(prefix) + [0] * padding + [1] * len(suffix) for padding, suffix in rows]
        kv_cache.batch_repeat_interleave(len(rows))
        request = requests[0]
        sampling = {"temperature": request.temperature} if request.temperature else {}
        with torch.random.fork_rng():
            torch.manual_seed(request.attempt)
            output = self._model.generate(
                input_ids=torch.tensor(tokens, device=self.device),
                attention_mask=torch.tensor(mask, device=self.device),
                cache=kv_cache,
                max_new_tokens=1 if request.choices else request.max_tokens,
                do_sample=bool(sampling),
                **sampling,
                pad_token_id=pad,
                output_logits=bool(request.choices),
                return_dict_in_generate=True,
            )
        if not request.choices:
            generated = output.sequences[:, len(tokens[0]) :]
            return self._tokenizer.batch_decode(generated, skip_special_tokens=True)
        return [
            [probabilities[self._token_ids_for(choice)].sum().item() for choice in request.choices]
            for request, probabilities in zip(
                requests, output.logits[0].float().softmax(-1), strict=True
            )
        ]

    def _token_ids_for(self, word: str) -> list[int]:
        """Return the ids of single tokens that spell the word, with or without a leading space."""
        cases = {word, word.lower()} if len(word) > 1 else {word}
        spelled = [self._tokens(space + case) for case in cases for space in ("", " ")]
        return sorted({tokens[0] for tokens in spelled if len(tokens) == 1})

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor, AutoTokenizer

        loader = AutoProcessor if self._has_vision else AutoTokenizer
        with loading(self.pretrained):
            processor = loader.from_pretrained(self.pretrained.folder, trust_remote_code=False)
        images: Any = getattr(processor, "image_processor", None)
        if hasattr(images, "max_image_size"):  # SmolVLM would enlarge an image to 17 tiles.
            images.do_image_splitting, images.size = False, images.max_image_size
        return processor

    @property
    def _tokenizer(self) -> Any:
        return self._processor.tokenizer if self._has_vision else self._processor

    @cached_property
    def _model(self) -> Any:
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        loader = AutoModelForImageTextToText if self._has_vision else AutoModelForCausalLM
        with loading(self.pretrained):
            model = loader.from_pretrained(
                self.pretrained.folder, dtype=self.dtype, trust_remote_code=False
            )
        return model.to(self.device).eval()


def _common_prefix(rows: list[list[int]]) -> list[int]:
    """Return the longest prefix that all rows share."""
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]
