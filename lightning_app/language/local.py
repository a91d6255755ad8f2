"""A chat model that runs locally through transformers."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

import torch

from lightning_app.data.images import Sample
from lightning_app.embedding.backbones import quiet_transformers
from lightning_app.embedding.hub import file_digest, find_model, loading
from lightning_app.embedding.runtime import choose_dtype
from lightning_app.errors import InputError
from lightning_app.files import cache_folder, fingerprint, write_atomic
from lightning_app.hardware import best_device
from lightning_app.language.model import FORMAT_VERSION, LanguageModel, Question, Receive, Reply

_BATCH_SIZE = 16
_PLACEHOLDER = "IMAGETAXA_PROMPT"


class Local(LanguageModel):
    """Runs a model given by hub name or folder. Its weights load on the first uncached question."""

    def __init__(self, name: str) -> None:
        self.pretrained = find_model(name)
        self.device = best_device()
        self.dtype = choose_dtype("auto", self.device)
        self._has_vision = "vision_config" in self.pretrained.config
        self._can_share_prefix = True  # until the model's first cache shows otherwise
        super().__init__(name, self._identity())

    def _identity(self) -> str:
        """Return a fingerprint of the model, its precision and its chat template's file.

        Version 0.1.0 left that file out, so the first template seen keeps the answers it cached.
        """
        identity = fingerprint("local", self.pretrained.digest, self.dtype)
        if not (file := self.pretrained.folder / "chat_template.jinja").exists():
            return identity
        template = file_digest(file)
        first = cache_folder() / f"templates-v{FORMAT_VERSION}" / identity
        if not first.exists():
            write_atomic(first, template)
        return identity if first.read_text() == template else fingerprint(identity, template)

    @torch.no_grad()
    @quiet_transformers()
    def send(self, questions: Sequence[Question], receive: Receive) -> None:
        """Run the questions in batches. Consecutive ones about an image share one pass over it."""
        for image, group in groupby(questions, lambda question: question.image):
            self._send_about(image, list(group), receive)

    def _send_about(self, image: Sample | None, group: list[Question], receive: Receive) -> None:
        """Answer questions about one image. Each is the inputs `start` and a row of token ids."""
        head, tail = self._template_parts(image)
        text, images = head.rstrip(" "), {"images": [image.decode(1024)]} if image else {}
        start = self._processor(text=text, **images, add_special_tokens=False, return_tensors="pt")
        space = head.removeprefix(text)
        rows = [self._tokens(space + each.prompt, True) + self._tokens(tail) for each in group]
        # With an image, no prompt tokens are shared. A resumed job may send only the later
        # batches, and a different prefix would change their floating-point rounding.
        shared = [] if image else _common_prefix(rows)[:-1]
        prefix = self._extend(start, shared)
        kv_cache = self._prefill(prefix) if self._can_share_prefix else {}
        self._can_share_prefix = bool(kv_cache)
        if not kv_cache:
            for row, question in zip(rows, group, strict=True):
                receive([question], self._generate(self._extend(start, row), question))
            return
        for first in range(0, len(rows), _BATCH_SIZE):
            suffixes = [row[len(shared) :] for row in rows[first : first + _BATCH_SIZE]]
            inputs = self._batch(prefix["input_ids"][0].tolist(), kv_cache, suffixes)
            receive(group[first : first + _BATCH_SIZE], self._generate(inputs, group[first]))

    def _template_parts(self, image: Sample | None) -> list[str]:
        """Return the chat template's text before and after the prompt.

        The prompt is tokenized separately, so that special tokens in it are treated as plain text.
        """
        if image and not self._has_vision:
            raise InputError(f"{self.pretrained.name} is text-only: use a vision-language model.")
        parts = [{"type": "image"}] * bool(image) + [{"type": "text", "text": _PLACEHOLDER}]
        chat = [{"role": "user", "content": parts if self._has_vision else _PLACEHOLDER}]
        # Reasoning would take the place of the short answer.
        can_reason = "enable_thinking" in str(self._processor.chat_template)
        options = {"enable_thinking": False} if can_reason else {}
        with loading(self.pretrained):
            text = self._processor.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False, **options
            )
        return text.split(_PLACEHOLDER)

    def _tokens(self, text: str, plain: bool = False) -> list[int]:
        """Tokenize a text. With `plain`, special tokens in it are treated as ordinary text."""
        return self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=plain)

    def _extend(self, start: Any, tokens: list[int]) -> dict[str, Any]:
        """Return the model inputs `start` followed by more token ids, on the device."""
        inputs = dict(start.to(self.device))
        for name in [name for name in inputs if name.endswith("token_type_ids")]:
            inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(tokens)))
        ids = torch.tensor([start["input_ids"][0].tolist() + tokens], device=self.device)
        inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if "pixel_values" in inputs:
            inputs["pixel_values"] = inputs["pixel_values"].to(self.dtype)
        return inputs

    def _prefill(self, prefix: dict[str, Any]) -> dict[str, Any]:
        """Return the KV cache of the prompts' common prefix, under transformers' name for it.

        It is empty if the model has recurrent or convolutional layers, whose state the padding
        would change.
        """
        from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

        output = self._model(**prefix, use_cache=True, logits_to_keep=1)
        return {
            name: value
            for name, value in output.items()
            if type(value) is DynamicCache
            and set(map(type, value.layers)) <= {DynamicLayer, DynamicSlidingWindowLayer}
        }

    def _batch(
        self, prefix: list[int], kv_cache: dict[str, Any], suffixes: list[list[int]]
    ) -> dict[str, Any]:
        """Return the model inputs for a cached prefix and each prompt's remaining tokens.

        Padding goes between the prefix and the suffix, so that all rows can use the same KV cache.
        """
        pad_lengths = [max(map(len, suffixes)) - len(suffix) for suffix in suffixes]
        rows = list(zip(pad_lengths, suffixes, strict=True))
        pad = self._tokenizer.eos_token_id
        tokens = [prefix + [pad] * padding + suffix for padding, suffix in rows]
        mask = [[1] * len(prefix) + [0] * padding + [1] * len(suffix) for padding, suffix in rows]
        [(name, repeated)] = deepcopy(kv_cache).items()
        repeated.batch_repeat_interleave(len(rows))
        return {
            "input_ids": torch.tensor(tokens, device=self.device),
            "attention_mask": torch.tensor(mask, device=self.device),
            name: repeated,
        }

    def _generate(self, inputs: dict[str, Any], question: Question) -> list[Reply]:
        """Generate a batch of replies: text, or the next-token probabilities of any choices.

        The rows differ from `question` only in their prompts.
        """
        sampling = {"temperature": question.temperature} if question.temperature else {}
        with torch.random.fork_rng():
            torch.manual_seed(question.attempt)
            output = self._model.generate(
                **inputs,
                max_new_tokens=1 if question.choices else question.max_tokens,
                do_sample=bool(sampling),
                **sampling,
                pad_token_id=self._tokenizer.eos_token_id,
                output_logits=bool(question.choices),
                return_dict_in_generate=True,
            )
        if not question.choices:
            generated = output.sequences[:, inputs["input_ids"].shape[1] :]
            return self._tokenizer.batch_decode(generated, skip_special_tokens=True)
        choices = list(map(self._token_ids_for, question.choices))
        probabilities = output.logits[0].float().softmax(-1)
        return [[row[ids].sum().item() for ids in choices] for row in probabilities]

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
