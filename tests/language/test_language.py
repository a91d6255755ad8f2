"""Test both back ends against plain transformers, a real server and a faulty mock server."""

import base64
import io
import logging
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook
from transformers import Idefics3VisionTransformer, PreTrainedModel, PreTrainedTokenizerBase

from lightning_app.data.images import Sample
from lightning_app.errors import InputError
from lightning_app.files import cache_database
from lightning_app.language import endpoint, local, open_model
from lightning_app.language.model import Question
from tests.support.language_tools import (
    TOKENS,
    mock_endpoint,
    save_tiny_hybrid,
    save_tiny_llama,
    save_tiny_smolvlm,
)

pytestmark = pytest.mark.usefixtures("empty_cache")
KEY = "test-key-0123456789"
PROMPTS = ["Is there a dog?", "Is there a very large dog here?", "Is it red?"]


@pytest.fixture(autouse=True)
def cpu_float32_and_key(monkeypatch):
    monkeypatch.setattr(local, "best_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(local, "choose_dtype", lambda *_: torch.float32)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_tiny_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    return save_tiny_smolvlm(tmp_path_factory.mktemp("smolvlm"))


def load_reference(folder, prompt, image=None, tiles=False):
    """Return the model, tokenizer and inputs, prepared as in the transformers documentation."""
    import transformers

    options = {"add_generation_prompt": True, "tokenize": True, "return_tensors": "pt"}
    options |= {"return_dict": True}
    if image is None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        inputs = tokenizer.apply_chat_template([{"role": "user", "content": prompt}], **options)
        return transformers.AutoModelForCausalLM.from_pretrained(folder), tokenizer, inputs
    whole = {} if tiles else {"do_image_splitting": False, "size": {"longest_edge": 32}}
    processor = transformers.AutoProcessor.from_pretrained(folder, **whole)
    content = [{"type": "image", "image": image.decode()}, {"type": "text", "text": prompt}]
    inputs = processor.apply_chat_template([{"role": "user", "content": content}], **options)
    return transformers.AutoModelForImageTextToText.from_pretrained(folder), processor, inputs


def reference_text(*args, **options):
    """Return the text that plain transformers generates."""
    model, tokenizer, inputs = load_reference(*args, **options)
    tokens = model.generate(**inputs, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
    return tokenizer.decode(tokens, skip_special_tokens=True).strip()


def reference_probabilities(*args, among):
    """Return the next-token probabilities from plain transformers, normalised over `among`."""
    model, _, inputs = load_reference(*args)
    return model(**inputs).logits[0, -1, [TOKENS.index(token) for token in among]].softmax(0)


def test_batched_text_equals_plain_generation(llama):
    answers = open_model(llama).write([Question(prompt) for prompt in PROMPTS], str, 8)
    assert answers == [reference_text(llama, prompt) for prompt in PROMPTS]
    assert len(set(answers)) == 3


@pytest.mark.parametrize("family", ["lfm2", "falcon_h1"])
def test_a_hybrid_model_equals_plain_generation(family, tmp_path):
    folder = save_tiny_hybrid(tmp_path / family, family)
    answers = open_model(folder).write([Question(prompt) for prompt in PROMPTS], str, 8)
    assert answers == [reference_text(folder, prompt) for prompt in PROMPTS]
    assert len(set(answers)) > 1


def test_images_work_without_a_shared_prefix(smolvlm, picture):
    image, model = Sample("a", picture("red")), open_model(smolvlm)
    model._can_share_prefix = False
    expected = [
        reference_probabilities(smolvlm, f"{p} Answer yes or no.", image, among=["Yes", "No"])
        for p in PROMPTS
    ]
    found = model.confirm([Question(prompt, image) for prompt in PROMPTS])
    assert found == pytest.approx([yes.item() for yes, _ in expected], abs=1e-5)


def test_an_edited_template_is_used_and_its_reasoning_is_off(llama, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "edited")
    before = open_model(str(folder)).write([Question("Go")], str, 8)
    template = folder / "chat_template.jinja"
    original = template.read_text()
    template.write_text(original + " No")
    expected = [reference_text(folder, "Go")]
    template.write_text(original + "{% if enable_thinking is false %} No{% endif %}")
    assert open_model(str(folder)).write([Question("Go")], str, 8) == expected != before


def test_an_empty_local_reply_is_a_failure_and_is_not_cached(llama, monkeypatch):
    model = open_model(llama)
    with monkeypatch.context() as patch:
        patch.setattr(PreTrainedTokenizerBase, "batch_decode", lambda *_, **__: ["\n"])
        assert model.write([Question("Go")], str, 8) == [None]
    assert "empty" in model.failures[0].reason
    assert model.write([Question("Go")], str, 8) == [reference_text(llama, "Go")]


@contextmanager
def forward_calls(module_class):
    """Collects the (module, inputs, output) of each call to a module of this class."""
    calls = []

    def record(module, inputs, output):
        if isinstance(module, module_class):
            calls.append((module, inputs, output))

    with register_module_forward_hook(record):
        yield calls


def test_an_image_is_encoded_once_and_gives_the_plain_probabilities(smolvlm, picture, monkeypatch):
    monkeypatch.setattr(local, "_BATCH_SIZE", 2)
    images = [Sample(colour, picture(colour)) for colour in ("red", "blue")]
    questions = [Question(prompt, image) for image in images for prompt in PROMPTS]
    expected = [
        reference_probabilities(
            smolvlm, f"{q.prompt} Answer yes or no.", q.image, among=["Yes", "No"]
        )[0].item()
        for q in questions
    ]
    with forward_calls(Idefics3VisionTransformer) as calls:
        assert open_model(smolvlm).confirm(questions) == pytest.approx(expected, abs=1e-5)
    assert (
        min(abs(a - b) for a, b in zip(expected, expected[1:] + expected[:1], strict=True)) > 1e-4
    )
    assert [len(output.last_hidden_state) for *_, output in calls] == [1, 1]

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", None)  # Cached answers need no model.
    assert open_model(smolvlm).confirm(questions) == pytest.approx(expected, abs=1e-5)


def test_low_probability_of_both_choices_gives_no_answer(smolvlm, monkeypatch):
    monkeypatch.setattr("lightning_app.language.model._MIN_CHOICE_PROBABILITY", 0.9)
    model = open_model(smolvlm)
    assert model.confirm([Question("Dog?")]) == [None]
    assert "not one of Yes, No" in model.failures[0].reason


def test_control_tokens_in_a_prompt_stay_text(smolvlm, picture):
    question = Question("Is there an <image><eos>?", Sample("a", picture("red")))
    with forward_calls(torch.nn.Embedding) as calls:
        open_model(smolvlm).confirm([question])
    lookups = (inputs[0] for table, inputs, _ in calls if len(table.weight) == len(TOKENS))
    read = [token for tokens in lookups for token in tokens[0].tolist()]
    assert (read.count(TOKENS.index("<image>")), read.count(TOKENS.index("<eos>"))) == (4, 0)


def test_a_local_retry_differs_and_leaves_the_seed_alone(llama):
    model, tried = open_model(llama), []
    model.write([Question("Load")], str, 1)

    def parse(text):
        tried.append(text)
        raise ValueError("never")

    state = torch.get_rng_state()
    assert model.write([Question("Go")], parse, 8) == [None]
    assert len(set(tried)) == 3 and torch.equal(state, torch.get_rng_state())


def test_a_local_model_leaves_the_logging_of_transformers_alone(llama, caplog):
    with caplog.at_level("INFO", "transformers"):
        open_model(llama).confirm([Question("Is it a dog?")])
        assert logging.getLogger("transformers").level == logging.INFO


def test_a_text_model_refuses_images(llama, picture):
    with pytest.raises(InputError, match="is text-only"):
        open_model(llama).confirm([Question("Red?", Sample("a", picture("red")))])


def test_openai_base_url_in_the_environment_is_ignored(llama, monkeypatch):
    with mock_endpoint(lambda _: "Yes") as ambient, mock_endpoint(lambda _: "No") as named:
        monkeypatch.setenv("OPENAI_BASE_URL", ambient.url)
        open_model(llama).write([Question("Go")], str, 1)
        assert open_model("m", named.url).confirm([Question("Go?")]) == [0]
        with pytest.raises(InputError, match="not a URL"):
            open_model("m", "")
    assert not ambient.seen


def test_transformers_serve(smolvlm, picture, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", smolvlm, "--device=cpu"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, **pipes) as server:
        deadline = threading.Timer(300, server.kill)
        deadline.start()
        try:
            assert any(f"127.0.0.1:{port}" in line for line in server.stdout)
            images = [Sample(colour, picture(colour)) for colour in ("red", "blue")]
            model = open_model(smolvlm, f"http://127.0.0.1:{port}/v1")
            questions = [Question(prompt, image) for image in images for prompt in PROMPTS]
            answers = model.write(questions, str, 8)
        finally:
            deadline.cancel()
            server.kill()
    sent = [
        Sample("", decode_data_url(endpoint._data_url(question.image))) for question in questions
    ]
    pairs = zip(questions, sent, strict=True)
    assert answers == [reference_text(smolvlm, q.prompt, image, tiles=True) for q, image in pairs]
    assert len(set(answers)) > 1


def decode_data_url(url):
    return base64.b64decode(url.removeprefix("data:image/jpeg;base64,"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes", 1),
        (" **no**", 0),
        ("Answer: yes.", 1),
        ("No, it is a cat.", 0),
        ("No idea", None),
        ("Yes or no?", None),
        ("Yes/No", None),
        ("Yesterday.", None),
        ("", None),
    ],
)
def test_only_a_plain_yes_or_no_counts(text, expected):
    with mock_endpoint(lambda _: text) as server:
        assert open_model("m", server.url).confirm([Question("Dog?")]) == [expected]


def test_invalid_replies_are_retried_recorded_and_cached():
    replies = {"recovers": iter(["many", "12"]), "never": iter("abc")}
    with mock_endpoint(lambda request: next(replies[request.prompt])) as server:
        for _ in range(2):
            model = open_model("m", server.url)
            assert model.write([Question(p) for p in ("recovers", "never", "recovers")], int) == [
                12,
                None,
                12,
            ]
            [failure] = model.failures
            assert failure.prompt == "never" and failure.reason.endswith("'c'")
    assert [request.body["temperature"] for request in server.seen] == [0, 0, 0.7, 0.7, 0.7]


def test_the_cache_tells_models_and_images_apart(picture):
    red, copy, blue = (Sample(c, picture(c)) for c in ("red", "#f00", "blue"))
    with mock_endpoint(lambda _: "Yes") as server:
        for name, image in [("a", red), ("a", copy), ("a", blue), ("b", red)]:
            open_model(name, server.url).confirm([Question("Dog?", image)])
    assert [request.body["model"] for request in server.seen] == ["a", "a", "b"]


def test_rate_limits_and_server_errors_are_retried():
    replies = iter([(429, {}), (503, {}), (429, {}), "Yes"])
    with mock_endpoint(lambda _: next(replies)) as server:
        assert open_model("m", server.url).confirm([Question("Dog?")]) == [1]


@pytest.mark.parametrize(
    "reply", [(429, {}), (400, {}), (200, {"choices": []}), (200, "text"), (200, {"error": 1})]
)
def test_a_failed_request_is_recorded_and_asked_again_next_time(reply):
    replies = [reply]
    with mock_endpoint(lambda _: replies[-1]) as server:
        model = open_model("m", server.url)
        assert model.confirm([Question("Dog?")]) == [None] and len(model.failures) == 1
        replies.append("Yes")
        assert model.confirm([Question("Dog?")]) == [1]


def completion(content, finish_reason):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("content", [None, " \n", "<think>Yes, a dog, unless"])
@pytest.mark.parametrize("finish_reason", ["length", "stop"])
def test_an_empty_reply_is_a_failure_and_is_not_cached(content, finish_reason):
    replies = [completion(content, finish_reason)]
    with mock_endpoint(lambda _: replies[-1]) as server:
        model = open_model("m", server.url)
        assert model.write([Question("Dog?")], str) == [None]
        assert "empty" in model.failures[0].reason
        replies.append("Yes")
        assert model.write([Question("Dog?")], str) == ["Yes"]


def test_only_empty_replies_stop_the_job():
    with (
        mock_endpoint(lambda _: completion(None, "length")) as server,
        pytest.raises(InputError, match=r"every request.*used all its tokens"),
    ):
        open_model("m", server.url).confirm([Question(f"{n}?") for n in range(200)])


def test_an_empty_reply_that_the_first_release_cached_is_replaced():
    with mock_endpoint(lambda _: "Yes") as server:
        model = open_model("m", server.url)
        with cache_database(model.cache, "answers (request TEXT PRIMARY KEY, reply)") as db:
            db.execute("INSERT INTO answers VALUES (?, ?)", (Question("Go", None, 8).digest, '""'))
        assert [model.write([Question("Go")], str, 8) for _ in range(2)] == [["Yes"], ["Yes"]]
    assert [request.body["temperature"] for request in server.seen] == [0]


@pytest.mark.parametrize("answer", ["Yes", "<think>No, wait.</think>\n\nYes"])
def test_a_reasoning_model_gets_room_to_answer(answer):
    def reasons(request):
        return answer if request.body["max_tokens"] > 1000 else completion(None, "length")

    with mock_endpoint(reasons) as server:
        model = open_model("m", server.url, concurrency=1)
        assert model.confirm([Question(prompt) for prompt in PROMPTS]) == [1, 1, 1]
    assert [request.body["max_tokens"] for request in server.seen] == [16, 4112, 4112, 4112]


@pytest.mark.parametrize("concurrency", [1, 8])
def test_unsupported_parameters_are_replaced_or_dropped(concurrency):
    def strict(request):
        for name in ("max_tokens", "temperature"):
            if name in request.body:
                message = f"Unsupported parameter: '{name}' is not supported with this model."
                return 400, {"error": {"message": message, "param": name}}
        return "Yes" if request.body["max_completion_tokens"] > 1000 else completion("", "length")

    with mock_endpoint(strict) as server:
        model = open_model("m", server.url, concurrency)
        assert model.confirm([Question(f"{n}?") for n in range(20)]) == [1] * 20
    assert len(server.seen) <= 20 + 2 * concurrency


def test_another_error_that_names_a_parameter_changes_nothing():
    with mock_endpoint(
        lambda _: (400, {"error": {"message": "max_tokens is too large"}})
    ) as server:
        open_model("m", server.url).confirm([Question("Dog?"), Question("Cat?")])
    assert [request.body["max_tokens"] for request in server.seen] == [16, 16]


def test_a_time_out_is_retried_and_recorded(monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_S", 0.3)
    monkeypatch.setattr(endpoint, "RETRIES", 1)
    over, arrivals = threading.Event(), threading.Semaphore(0)
    with mock_endpoint(lambda _: arrivals.release() or (over.wait() and "Yes")) as server:
        model = open_model("m", server.url)
        try:
            assert model.confirm([Question("Dog?")]) == [None]
            assert all(arrivals.acquire(timeout=60) for _ in range(2))
        finally:
            over.set()
    assert model.failures[0].reason == "timed out"


def test_a_placeholder_key_stays_in_an_answer(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    with mock_endpoint(lambda _: "anything round") as server:
        assert open_model("m", server.url).write([Question("Ball?")], str) == ["anything round"]


def test_requests_are_concurrent():
    together = threading.Barrier(4, timeout=60)
    with mock_endpoint(lambda request: str(together.wait() * 0) + request.prompt) as server:
        model = open_model("m", server.url, concurrency=4)
        assert model.write([Question(str(n)) for n in range(8)], int) == list(range(8))


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "OPENAI_API_KEY"), (404, "no model m"), (400, "every request")]
)
def test_a_broken_endpoint_stops_the_job(status, advice):
    with (
        mock_endpoint(lambda _: (status, {"error": {"message": f"Bad {KEY}"}})) as server,
        pytest.raises(InputError, match=advice) as raised,
    ):
        open_model("m", server.url).confirm([Question(f"{n}?") for n in range(2000)])
    assert len(server.seen) < 2000 and KEY not in str(raised.value)


def test_an_unreachable_server_stops_the_job(monkeypatch):
    monkeypatch.setattr(endpoint, "RETRIES", 0)
    with socket.socket() as not_listening, pytest.raises(InputError, match="Cannot reach"):
        not_listening.bind(("127.0.0.1", 0))
        open_model("m", f"http://127.0.0.1:{not_listening.getsockname()[1]}").confirm(
            [Question("Dog?")]
        )


def test_the_key_goes_to_the_server_and_nowhere_else(empty_cache):
    def echo(request):
        text = request.headers["Authorization"]
        return (400, {"error": {"message": text}}) if "refuse" in request.prompt else text

    with mock_endpoint(echo) as server:
        model = open_model("m", server.url)
        model.confirm([Question("refuse"), Question("repeat")])
    assert server.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert len(model.failures) == 2 and KEY not in str(model.failures)
    [stored] = empty_cache.glob("answers-v1/*")
    assert b"Bearer" in stored.read_bytes() and KEY.encode() not in stored.read_bytes()


@pytest.mark.parametrize("url", ["http://me:{}@127.0.0.1/v1", "http://127.0.0.1/v1?key={}", "{}"])
def test_a_key_in_the_url_is_rejected_and_not_repeated_in_the_error(url):
    with pytest.raises(InputError) as raised:
        open_model("m", url.format(KEY))
    assert KEY not in str(raised.value)


def test_images_are_sent_downscaled_upright_and_without_metadata():
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "private"
    Image.new("RGB", (2048, 1024)).save(file := io.BytesIO(), "JPEG", exif=exif, comment="private")
    with mock_endpoint(lambda _: "Yes") as server:
        open_model("m", server.url).confirm([Question("Dog?", Sample("a", file.getvalue()))])
    data = decode_data_url(server.seen[0].image)
    assert Image.open(io.BytesIO(data)).size == (512, 1024) and b"private" not in data
