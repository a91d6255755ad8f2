"""A chat model run on this machine through transformers."""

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

_BATCH = 16
_SLOT = "IMAGETAXA_PROMPT"


class Local:
    """The model loads only if some request is new."""

    def __init__(self, model: str) -> None:
        self.pretrained = find_model(model)
        self.device = best_device()
        self.dtype = choose_dtype("auto", self.device)
        self.identity = fingerprint("local", self.pretrained.digest, self.dtype)
        self._sees = "vision_config" in self.pretrained.config

    @torch.no_grad()
    def send(self, requests: Sequence[Request], receive: Receive) -> None:
        """Neighbouring requests about one image share a single pass over it."""
        for (image, *_), run in groupby(requests, lambda r: (r.image, r.max_tokens, r.attempt)):
            group = list(run)
            head, tail = self._frame(image)
            start = self._inputs(head.rstrip(" "), image)
            space = head.removeprefix(head.rstrip(" "))
            rows = [self._tokens(space + r.prompt, True) + self._tokens(tail) for r in group]
            # An image's later batches must round the same if a resumed job asks only those.
            shared = [] if image else _common_start(rows)[:-1]
            prefix, memory = self._read(start, shared)
            for first in range(0, len(group), _BATCH):
                batch = group[first : first + _BATCH]
                ends = [row[len(shared) :] for row in rows[first : first + _BATCH]]
                replies = self._continue(prefix, deepcopy(memory), ends, batch)
                receive(list(zip(batch, replies, strict=True)))

    def _frame(self, image: Sample | None) -> list[str]:
        """The chat template before and after a prompt, which is tokenized apart to stay text."""
        if image and not self._sees:
            raise InputError(f"{self.pretrained.name} cannot see: name a vision-language model.")
        parts = [{"type": "image"}] * bool(image) + [{"type": "text", "text": _SLOT}]
        chat = [{"role": "user", "content": parts if self._sees else _SLOT}]
        with loading(self.pretrained):
            text = self._processor.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False
            )
        return text.split(_SLOT)

    def _inputs(self, text: str, image: Sample | None) -> Any:
        images = {"images": [image.decode(1024)]} if image else {}
        return self._processor(text=text, **images, add_special_tokens=False, return_tensors="pt")

    def _tokens(self, text: str, plain: bool = False) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain)

    def _read(self, start: Any, shared: list[int]) -> tuple[list[int], Any]:
        """The tokens that all the prompts begin with, and the model's keys and values for them."""
        prefix = start["input_ids"][0].tolist() + shared
        for name in [name for name in start if name.endswith("token_type_ids")]:
            start[name] = torch.nn.functional.pad(start[name], (0, len(shared)))
        start["input_ids"] = torch.tensor([prefix])
        start["attention_mask"] = torch.ones_like(start["input_ids"])
        if "pixel_values" in start:
            start["pixel_values"] = start["pixel_values"].to(self.dtype)
        output = self._model(**start.to(self.device), use_cache=True, logits_to_keep=1)
        return prefix, output.cache

    def _continue(
        self, prefix: list[int], memory: Any, ends: list[list[int]], requests: list[Request]
    ) -> list[Reply]:
        gaps = [max(map(len, ends)) - len(end) for end in ends]
        rows = list(zip(gaps, ends, strict=True))
        pad = self._tokenizer.eos_token_id
        tokens = [prefix + [pad] * gap + end for gap, end in rows]
        mask = [[1] * len(prefix) + [0] * gap + [1] * len(end) for gap, end in rows]
        memory.batch_repeat_interleave(len(rows))
        request = requests[0]
        sampling = {"temperature": request.temperature} if request.temperature else {}
        with torch.random.fork_rng():
            torch.manual_seed(request.attempt)
            output = self._model.generate(
                input_ids=torch.tensor(tokens, device=self.device),
                attention_mask=torch.tensor(mask, device=self.device),
                cache=memory,
                max_new_tokens=1 if request.choices else request.max_tokens,
                do_sample=bool(sampling),
                **sampling,
                pad_token_id=pad,
                output_logits=bool(request.choices),
                return_dict_in_generate=True,
            )
        if not request.choices:
            written = output.sequences[:, len(tokens[0]) :]
            return self._tokenizer.batch_decode(written, skip_special_tokens=True)
        return [
            [chances[self._spellings(choice)].sum().item() for choice in request.choices]
            for request, chances in zip(requests, output.logits[0].float().softmax(-1), strict=True)
        ]

    def _spellings(self, word: str) -> list[int]:
        """The tokens that say the word, with or without a space before it."""
        cases = {word, word.lower()} if len(word) > 1 else {word}
        spelled = [self._tokens(space + case) for case in cases for space in ("", " ")]
        return sorted({tokens[0] for tokens in spelled if len(tokens) == 1})

    @cached_property
    def _processor(self) -> Any:
        from transformers import AutoProcessor, AutoTokenizer

        loader = AutoProcessor if self._sees else AutoTokenizer
        with loading(self.pretrained):
            processor = loader.from_pretrained(self.pretrained.folder, trust_remote_code=False)
        images: Any = getattr(processor, "image_processor", None)
        if hasattr(images, "max_image_size"):  # SmolVLM would enlarge an image to 17 tiles.
            images.do_image_splitting, images.size = False, images.max_image_size
        return processor

    @property
    def _tokenizer(self) -> Any:
        return self._processor.tokenizer if self._sees else self._processor

    @cached_property
    def _model(self) -> Any:
        from transformers import AutoModelForCausalLM, AutoModelForImageTextToText
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        loader = AutoModelForImageTextToText if self._sees else AutoModelForCausalLM
        with loading(self.pretrained):
            model = loader.from_pretrained(
                self.pretrained.folder, dtype=self.dtype, trust_remote_code=False
            )
        return model.to(self.device).eval()


def _common_start(rows: list[list[int]]) -> list[int]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]
