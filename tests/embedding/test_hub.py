"""Which files are downloaded, and how a refusal is explained, against a stand-in for the hub."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from huggingface_hub import errors
from huggingface_hub.utils import filter_repo_objects

from lightning_app.embedding import hub
from lightning_app.errors import InputError

find_model = hub.find_model.__wrapped__
CHAT = {"config.json": '{"architectures": ["LlamaForCausalLM"]}', "model.safetensors": "w"}
CHAT |= {"tokenizer.json": "{}"}
CLIP = {"config.json": '{"text_config": {}}', "model.safetensors": "w"}
CLIP |= {"tokenizer.json": "{}", "preprocessor_config.json": "{}"}
OPEN_CLIP = {"open_clip_config.json": "{}", "open_clip_pytorch_model.bin": "b"}
SAFE = {"open_clip_model.safetensors": "s"}


@pytest.fixture
def remote(tmp_path, monkeypatch):
    """A repository's `files`, the `folder` of its local copy, and a count of online `calls`."""
    repository = SimpleNamespace(files={}, folder=tmp_path, calls=0)

    def download(name, revision, allow_patterns, local_files_only):
        assert name == "some/model"
        if not local_files_only:
            repository.calls += 1
            for file in filter_repo_objects(repository.files, allow_patterns=allow_patterns):
                (tmp_path / file).write_text(repository.files[file])
        return str(tmp_path)

    monkeypatch.setattr(hub, "snapshot_download", download)
    return repository


def test_a_copy_without_its_chat_template_is_completed_once(remote):
    for name, text in CHAT.items():
        (remote.folder / name).write_text(text)
    before = find_model(str(remote.folder)).digest
    remote.files = CHAT | {"chat_template.jinja": "", "modeling.py": ""}
    assert [find_model("some/model").digest for _ in range(2)] == [before, before]
    assert {path.name for path in remote.folder.iterdir()} == {*CHAT, "chat_template.jinja"}
    assert remote.calls == 1


@pytest.mark.parametrize(
    ("files", "weights"),
    [
        (CLIP, "model.safetensors"),
        (CLIP | OPEN_CLIP | SAFE, "model.safetensors"),
        (OPEN_CLIP, "open_clip_pytorch_model.bin"),
        (OPEN_CLIP | SAFE, "open_clip_model.safetensors"),
        (CLIP | OPEN_CLIP | {"config.json": '{"auto_map": {}}'}, "open_clip_pytorch_model.bin"),
    ],
)
def test_the_usable_weights_are_chosen_and_downloaded_once(remote, files, weights):
    remote.files = files
    model, calls = find_model("some/model"), remote.calls
    assert [path.name for path in model.weight_files] == [weights]
    assert model.is_open_clip == weights.startswith("open_clip")
    assert {path.name for path in remote.folder.glob("open_clip*model*")} <= {weights}
    assert find_model("hf-hub:some/model").digest == model.digest and remote.calls == calls


@pytest.mark.parametrize(
    ("kind", "status", "advice"),
    [
        (errors.GatedRepoError, 401, "accept its terms.*hf auth login"),
        (errors.RepositoryNotFoundError, 401, "check its name.*hf auth login"),
        (errors.LocalEntryNotFoundError, 403, "check its name.*hf auth login"),
        (errors.LocalEntryNotFoundError, 503, "the network"),
    ],
)
def test_a_refused_download_says_what_to_do(monkeypatch, kind, status, advice):
    response = Mock(status_code=status, headers={})
    if issubclass(kind, errors.HfHubHTTPError):
        error = kind("Refused", response=response)
    else:
        error = kind("Not on the disk")
        error.__cause__ = errors.HfHubHTTPError("Refused", response=response)
    monkeypatch.setattr(hub, "snapshot_download", Mock(side_effect=error))
    with pytest.raises(InputError, match=advice):
        find_model("some/model")


def test_a_missing_package_is_named(tmp_path):
    with (
        pytest.raises(InputError, match=r"needs the Foo library\): install"),
        hub.loading(hub.Pretrained("m", tmp_path)),
    ):
        raise ImportError("\nIt needs the Foo\nlibrary. See its page.")
