"""Tiny random chat models of the real architectures, and a scripted OpenAI-compatible server."""

import json
import string
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import torch

SPECIAL = ["<pad>", "<eos>", "<image>", "<fake_token_around_image>", "<global-img>"]
SPECIAL += ["<end_of_utterance>"]
TOKENS = [*SPECIAL, *string.ascii_letters, *" \n.:?<>", "<unk>", "Ye", "Yes", "No"]
TEMPLATE = (
    "{% for message in messages %}User:{% if message.content is string %} {{ message.content }}"
    "{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endif %}"
    "<end_of_utterance>{% endfor %}Assistant:"
)
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.3}
IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
TEXT = SIZES | IDS | {"vocab_size": len(TOKENS)}


def chat_tokenizer():
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    merges = [("Y", "e"), ("Ye", "s"), ("N", "o")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", chat_template=TEMPLATE
    )


def save_tiny_llama(folder):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(**TEXT)).save_pretrained(folder)
    chat_tokenizer().save_pretrained(folder)
    return str(folder)


def save_tiny_hybrid(folder, family):
    """Save a tiny model with convolutional or recurrent layers, and return its path."""
    from transformers import AutoConfig, AutoModelForCausalLM

    mamba = {"mamba_d_ssm": 32, "mamba_n_heads": 2, "mamba_d_state": 4, "mamba_chunk_size": 8}
    convolution = {"layer_types": ["conv", "full_attention"], "conv_L_cache": 32}
    settings = {"lfm2": convolution, "falcon_h1": mamba}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **TEXT, **settings[family], num_key_value_heads=2)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    chat_tokenizer().save_pretrained(folder)
    return str(folder)


def save_tiny_smolvlm(folder):
    """Save a tiny vision-language model that mostly answers yes or no, and return its path."""
    import transformers

    torch.manual_seed(0)
    config = transformers.Idefics3Config(
        text_config=TEXT | {"model_type": "llama"},
        vision_config=SIZES | {"image_size": 32, "patch_size": 8},
        image_token_id=TOKENS.index("<image>"),
        scale_factor=2,
        **IDS,
    )
    model = transformers.Idefics3ForConditionalGeneration(config)
    with torch.no_grad():
        model.model.text_model.embed_tokens.weight[:, 0] = 25
        model.lm_head.weight[:, 0] = 0
        model.lm_head.weight[-2:, 0] = 1.5
    model.save_pretrained(folder)
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    images = transformers.Idefics3ImageProcessor(**sizes)
    transformers.Idefics3Processor(images, chat_tokenizer(), 4, TEMPLATE).save_pretrained(folder)
    return str(folder)


@contextmanager
def mock_endpoint(script):
    """Run a local OpenAI-compatible server. Yield an object with its `url` and requests `seen`.

    `script(request)` returns the answer's text, or an HTTP status and a JSON body.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            content, image = body["messages"][0]["content"], None
            if isinstance(content, list):
                image, content = content[0]["image_url"]["url"], content[1]["text"]
            request = SimpleNamespace(prompt=content, image=image, body=body, headers=self.headers)
            seen.append(request)
            reply = script(request)
            if isinstance(reply, str):
                reply = 200, {"choices": [{"message": {"role": "assistant", "content": reply}}]}
            data = json.dumps(reply[1]).encode()
            with suppress(ConnectionError):  # The client may have given up.
                self.send_response(reply[0])
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}/v1", seen=seen)
        finally:
            server.shutdown()
