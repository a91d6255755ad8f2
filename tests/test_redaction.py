"""No result, cache, log or message holds a URL's password or signature."""

import base64
import logging
import traceback
import zipfile
from pathlib import Path

import pytest
import yaml

import imagetaxa as api
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from lightning_app.redaction import RedactingFormatter, redact
from tests.support.archives import tar_bytes
from tests.support.servers import serving

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://me:p@ss@host/a.tar?sig=1#x", "https://host/a.tar"),
        ("https://token@host:8/a.tar?token", "https://host:8/a.tar"),
        ("s3://KEY:se/cr+et@bucket/a.tar", "s3://bucket/a.tar"),
        ("HTTPS://me:a b@host/a b/{0..1}.tar?sig=1&b=2", "HTTPS://host/a b/{0..1}.tar"),
        ("http://host:80?to=a@b&sig=1", "http://host:80"),
        ("az://box/a.tar?sv=1&sig=x%3D", "az://box/a.tar"),
        ("/home/https:/me:pw@host/a.csv?sig=1: missing", "/home/https:/host/a.csv: missing"),
        ("https:\\me:pw@host\\a.csv?sig=1", "https:\\host\\a.csv"),
        ("Got ['ftp://a:b@x/1', 'http://y/2?s=1'].", "Got ['ftp://x/1', 'http://y/2']."),
        ("http://host:80/a@b.tar", None),
        ("hf://datasets/a/b@main/0.tar", None),
        ("s3://bucket/00?.tar", None),
        ("http://host:80 is down: tell me@home", None),
        ("C:\\me@home\\what?a=1.jpg", None),
    ],
)
def test_credentials_are_removed_from_a_text(text, public):
    assert redact(text) == (public or text)


def test_credentials_are_removed_from_settings_and_logs():
    url = "https://me:pw@host/a?sig=1"
    settings = {"images": [url], "labels": Path(url), "k": 3, "tree": None}
    public = {"images": ["https://host/a"], "labels": Path("https://host/a"), "k": 3, "tree": None}
    assert redact(settings) == public
    record = logging.makeLogRecord({"msg": "Reading %s now", "args": (url,)})
    assert RedactingFormatter().format(record) == "Reading https://host/a now"


@pytest.fixture
def url(imagetaxa, empty_cache, picture, monkeypatch):
    """The URL of two shards that need a password and a signature."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        for shard in range(2):
            members = {"bad.png": b"damaged", "bad.json": b'{"label": "red"}'}
            for number, colour in enumerate(["red", "blue"] * 2):
                members[f"{number}.png"] = picture(colour, 4 * shard + number)
                members[f"{number}.json"] = b'{"label": "%b"}' % colour.encode()
            server.files[f"{shard}.tar"] = tar_bytes(members)
        server.authorization = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
        server.query = f"sig={SECRET}%2F%3D"
        Path("names.txt").write_text("red\nblue\n")
        yield f"{server.url.replace('//', f'//me:{SECRET}@')}/{{0..1}}.tar?{server.query}"


@pytest.fixture
def leaks(capfd, caplog):
    """Lists the outputs that hold the secret: files, their names, the cache and the terminal."""

    def find():
        outputs = {"terminal": "".join(capfd.readouterr()).encode(), "log": caplog.text.encode()}
        for path in filter(Path.is_file, Path().rglob("*")):
            outputs[str(path)] = str(path).encode() + path.read_bytes()
            if path.suffix == ".npz":
                with zipfile.ZipFile(path) as archive:
                    arrays = b"".join(map(archive.read, archive.namelist()))
                outputs[str(path)] += arrays.replace(b"\0", b"")
        return [name for name, content in outputs.items() if SECRET.encode() in content]

    return find


def test_no_command_writes_the_secret(url, leaks, imagetaxa, tiny_siglip, tiny_dino):
    siglip, dino = f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"
    imagetaxa("tag", url, "--tree=names.txt", "--threshold=0", siglip, "--out=tag")
    imagetaxa("discover", url, "--vocabulary=names.txt", "--k=2", siglip, dino, "--out=discover")
    imagetaxa("audit", url, siglip, dino, "--out=audit")
    imagetaxa("annotate", url, "--tree=names.txt", "--no-verify", siglip, "--out=annotate")
    imagetaxa("search", url, "red", f"--vision-language={tiny_siglip}")
    imagetaxa("score", "discover/images.csv", url)
    imagetaxa("pack", url, "--out=pack")
    with pytest.raises(SystemExit, match=r"was refused.*--images"):
        imagetaxa("export", "tag", "--format=fiftyone", "--out=export")
    imagetaxa("export", "tag", "--format=fiftyone", "--images", url, "--out=export")
    assert len(open_source("export")) >= 8
    assert "/{0..1}.tar" in Path("tag/config.yaml").read_text()
    assert leaks() == []


def test_no_fit_writes_the_secret(url, leaks, imagetaxa, tiny_siglip, tiny_dino):
    settings = [f"--data.images={url}", "--data.batch_size=4", "--trainer.max_epochs=1"]
    imagetaxa("fit", "--config=gcd", f"--model.self_supervised={tiny_dino}", *settings, "--out=a")
    imagetaxa(
        "fit", "--config=hitag", f"--model.vision_language={tiny_siglip}", *settings, "--out=b"
    )
    assert len(list(Path().glob("[ab]/*.ckpt"))) >= 2
    assert leaks() == []


@pytest.mark.parametrize("command", ["discover {}", "fit --config=hitag --data.images={}"])
def test_a_printed_config_has_no_secret(imagetaxa, capsys, command):
    with pytest.raises(SystemExit):
        url = f"http://me:{SECRET}@127.0.0.1/0.tar?sig={SECRET}"
        imagetaxa(*command.format(url).split(), "--print_config")
    printed, public = yaml.safe_load(capsys.readouterr().out), "http://127.0.0.1/0.tar"
    assert printed["data"]["init_args"]["images"] in (public, [public])


def test_the_api_does_not_write_the_secret(url, leaks, tiny_siglip):
    for given in (url, [url.replace("{0..1}", shard) for shard in "01"]):
        result = api.tag(given, tree=["red", "blue"], threshold=0, vision_language=tiny_siglip)
        assert set(result.tags["key"]) == {f"{a}.tar/{b}" for a in range(2) for b in range(4)}
    result.to_fiftyone("export")
    with pytest.raises(InputError) as caught:
        api.tag(url, tree=url, vision_language=tiny_siglip)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert leaks() == []


@pytest.mark.parametrize(
    "command",
    [
        "discover URL --labels URL",
        "discover URL --vocabulary URL --model.vision_language=SIGLIP",
        "tag URL --tree URL",
        "tag URL --no-such-option=URL",
        "tag URL --model.no_such_setting=URL",
        "test --config URL",
        "score URL URL",
        "correct URL URL",
        "taxonomy show URL",
    ],
)
def test_no_error_shows_the_secret(url, leaks, imagetaxa, tiny_siglip, command):
    words = (word.replace("SIGLIP", tiny_siglip).replace("URL", url) for word in command.split())
    with pytest.raises(SystemExit) as caught:
        imagetaxa(*words)
    assert caught.value.code and SECRET not in str(caught.value)
    assert leaks() == []
