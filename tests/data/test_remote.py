"""Shards at URLs, compared with the same shards on disk. Every server is on 127.0.0.1."""

import csv
import gzip
import itertools
import multiprocessing
import os
import random
import socket
import time
import traceback
from email.utils import formatdate
from pathlib import Path

import fsspec
import pytest
from huggingface_hub import constants as hub_constants
from torch.utils.data import DataLoader

from imagetaxa import tag
from lightning_app.data.batches import RankShare
from lightning_app.data.remote import RemoteFile, Url, retries
from lightning_app.data.sources import open_source
from lightning_app.errors import InputError
from tests.support.archives import tar_bytes
from tests.support.servers import serving

KINDS = [(True, "length"), (False, "length"), (False, "chunked"), (False, "close")]
each_kind = pytest.mark.parametrize(("ranges", "framing"), KINDS)


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path, empty_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "WAITS_S", (0,) * 5)
    monkeypatch.setenv("no_proxy", "*")
    resolve = socket.getaddrinfo

    def only_local(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_local)
    with serving() as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    """Points s3:// at the server, with dummy credentials and no other source of them."""
    pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, os.devnull)
    settings = {"endpoint_url": server.url, "key": "dummy", "secret": "dummy"}
    settings["client_kwargs"] = {"region_name": "us-east-1"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    return server


def shard(seed, count=6, size=50_000):
    rng, members = random.Random(seed), {}
    for n in range(count):
        members |= {f"{n}.jpg": rng.randbytes(size), f"{n}.txt": f"caption {n}".encode()}
    return tar_bytes(members)


def publish(server, files):
    """Serve the files, and return their samples as read from disk."""
    server.files |= files
    for name, data in files.items():
        Path("local", name).parent.mkdir(parents=True, exist_ok=True)
        Path("local", name).write_bytes(data)
    return read("local")


def read(images):
    return list(open_source(images).read())


def error_of(images):
    with pytest.raises(InputError) as caught:
        read(images)
    assert "\n" not in str(caught.value)
    return caught.value


@each_kind
def test_remote_shards_equal_local_ones(server, ranges, framing):
    server.ranges, server.framing = ranges, framing
    mixed = tar_bytes({"a.jpg": b"1", "b.jpg": b"2", "a.cls": b"1", "b.json": b'{"tags": ["x"]}'})
    files = {"s/0.tar": shard(0), "s/1.tar": gzip.compress(shard(1)), "s/2.tar": mixed + shard(2)}
    expected = publish(server, files | {"classnames.txt": b"tench\ngoldfish\n"})
    assert len(expected) == 20 and expected[12].label == "goldfish"
    for pattern in ("s/{0..2}.tar", "s/*.tar", "s/", "s", "", "**/[012].tar"):
        assert read(f"{server.url}/{pattern}") == expected, pattern
    assert read(["local/s/0.tar", f"{server.url}/s/{{1,2}}.tar"]) == expected
    source = open_source(f"{server.url}/s/")
    assert list(source.fetch(["1.tar/4", "0.tar/5", "9.tar/1"])) == [expected[5], expected[10]]
    shuffled = list(source.read(seed=3))
    assert [s for part in range(7) for s in source.read(part, 7, seed=3)] == shuffled
    assert sorted(shuffled, key=expected.index) == expected
    assert [s for s in shuffled if s.key.startswith("0")] != expected[:6]


def test_a_shard_is_streamed_once_to_index_it_and_once_for_each_pass(server, empty_cache):
    server.files["0.tar"] = data = shard(0, count=100)
    for passes in (2, 1):
        server.sent = server.requests = 0
        read(f"{server.url}/0.tar")
        assert server.sent < (passes + 0.2) * len(data) and server.requests < 25
    assert sum(path.stat().st_size for path in empty_cache.rglob("*.*")) < len(data) / 100
    server.sent = 0
    assert len(list(open_source(f"{server.url}/0.tar").fetch(["0.tar/90"]))) == 1
    assert server.sent < len(data) / 5


@each_kind
def test_random_seeks_and_cuts_give_the_files_bytes(server, ranges, framing):
    server.ranges, server.framing = ranges, framing
    rng, faults = random.Random(0), random.Random(1)
    server.files["f"] = data = rng.randbytes(2_500_000)
    # Every other response is cut off somewhere.
    is_cut = itertools.cycle([True, False])
    server.cut = lambda start, stop: faults.randint(start, stop) if next(is_cut) else stop
    with RemoteFile(Url(f"{server.url}/f")).open() as file:
        for _ in range(20):
            start, size = rng.randrange(len(data)), rng.choice([1, 512, 300_000])
            file.seek(start)
            assert file.read(size) == data[start : start + size]
        assert file.read() == data[start + size :]


def test_a_transfer_resumes_however_often_it_is_cut(server):
    expected = publish(server, {"0.tar": shard(0, size=5000)})
    server.cut = lambda start, stop: start + 3000
    server.status = lambda path: 503 if server.requests % 7 == 1 else None
    assert read(f"{server.url}/0.tar") == expected


@each_kind
def test_a_cut_between_joined_archives_is_not_the_end(server, ranges, framing):
    server.ranges, server.framing = ranges, framing
    expected = publish(server, {"0.tar": (first := shard(0)) + shard(1)})
    cuts = iter([len(first)] * 3)  # The first two requests read only the size and the signature.
    server.cut = lambda start, stop: next(cuts, stop)
    assert read(f"{server.url}/0.tar") == expected


@each_kind
def test_a_server_that_keeps_failing_half_way_leaves_no_file(
    server, imagetaxa, picture, ranges, framing
):
    server.ranges, server.framing = ranges, framing
    server.files["0.tar"] = data = tar_bytes({f"{n}.png": picture("red", n) for n in range(9)})
    for _ in ("while indexing", "with an index"):
        server.cut = lambda start, stop: len(data) // 2
        with pytest.raises(
            SystemExit, match=r"^imagetaxa: .*0\.tar (failed|is truncated).*again.$"
        ):
            imagetaxa("pack", f"{server.url}/0.tar", "--out", "out")
        assert not list(Path().glob("out/*"))
        server.cut = lambda start, stop: stop
        assert len(read(f"{server.url}/0.tar")) == 9


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("{0..1}.tar", None, "/1.tar does not exist: check the URL"),
        ("none/", None, "does not exist"),
        ("*.tgz", None, "Found no shards or Parquet files"),
        ("a.jpg", None, "Only shards and Parquet files"),
        ("page.tar", None, "truncated or damaged"),
        ("empty.tar", None, "truncated or damaged"),
        ("bare.tar", None, "No images in"),
        ("0.tar", 403, "refused (HTTP 403): check the URL and your credentials"),
        ("0.tar", 503, "failed 6 times in a row (HTTP 503)"),
        ("*.tar", 503, "failed 6 times in a row (HTTP 503)"),
    ],
)
def test_a_bad_url_gets_one_line_without_credentials(server, path, status, message):
    server.files |= {
        "0.tar": shard(0),
        "page.tar": b"<html>",
        "empty.tar": b"",
        "bare.tar": tar_bytes({}),
    }
    server.status = lambda _: status
    url = f"{server.url.replace('//', '//me:hunter2@')}/{path}?token=hunter2"
    error = error_of(url)
    assert message in str(error)
    assert "hunter2" not in "".join(traceback.format_exception(error))


def test_a_folder_is_listed_from_compressed_index_pages(server):
    server.compresses = True
    expected = publish(server, {"s/a/0.tar": shard(0), "s/1.tar": shard(1)})
    assert sorted(read(f"{server.url}/s/"), key=expected.index) == expected


@pytest.mark.parametrize(
    ("header", "seconds"), [("30", 30), ("date", 60), ("86400", 310), ("soon", 0)]
)
def test_retry_after_is_honoured(server, monkeypatch, header, seconds):
    expected, waits = publish(server, {"0.tar": shard(0)}), []
    monkeypatch.setattr(time, "sleep", waits.append)
    date = formatdate(time.time() + 60, usegmt=True)
    server.error_headers = {"Retry-After": date if header == "date" else header}
    server.status = lambda path: None if waits else 429
    assert read(f"{server.url}/0.tar") == expected
    assert seconds - 20 < waits[0] <= seconds


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_gated_data_set_is_not_retried(server, monkeypatch, is_listed):
    monkeypatch.setattr(hub_constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hub_constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(hub_constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
    server.files["api/datasets/a/b"] = b'{"id": "a/b"}'
    server.files["api/datasets/a/b/tree/main"] = (
        b'[{"type": "file", "path": "0.tar", "size": 9, "oid": "1"}]'
    )
    refused = []

    def status(path):
        if is_listed and path.startswith("api/"):
            return None
        refused.append(path)
        return 401

    server.status, server.error_headers = status, {"X-Error-Code": "GatedRepo"}
    assert "log in with `hf auth login`" in str(error_of("hf://datasets/a/b/*.tar"))
    assert len(refused) == len(set(refused)) > 0
    assert ("resolve" in refused[-1]) == is_listed


@pytest.mark.parametrize("etags", [True, False])
def test_a_replaced_shard_is_indexed_again(server, etags):
    server.etags = etags
    for name in "ab":
        server.files["0.tar"] = tar_bytes({f"{name}.jpg": b"x"})
        assert [sample.key for sample in read(f"{server.url}/0.tar")] == [f"0.tar/{name}"]


def test_a_shard_that_changes_during_a_run_stops_it(server):
    server.files["0.tar"] = shard(0)
    source = open_source(f"{server.url}/0.tar")
    server.files["0.tar"] = shard(1)
    with pytest.raises(InputError, match="changed while it was being read"):
        list(source.read())


def test_shards_of_one_name_get_distinct_keys(server):
    server.files |= dict.fromkeys(["a b/0.tar", "c/0.tar", "get"], tar_bytes({"x.jpg": b"x"}))
    keys = [s.key for s in read(f"{server.url}/{{a b,a b,c}}/0.tar")]
    assert keys == ["a b/0.tar/x", "c/0.tar/x"]
    assert [s.key for s in read(f"{server.url}/get?id={{1,2}}")] == ["get/x", "get~2/x"]


def test_no_path_runs_a_command(imagetaxa):
    for path in ("pipe:mkdir ran", "pipe:mkdir ran #{0..1}.tar"):
        assert "never run" in str(error_of(path))
        with pytest.raises(InputError, match="never run"):
            tag(path)
    assert "use one of the protocols" in str(error_of("pipe://mkdir ran"))
    assert "use one of the protocols" in str(error_of("simplecache::memory://0.tar"))
    assert "does not exist" in str(error_of("$(mkdir ran).tar"))
    assert not Path("ran").exists()


def test_s3(s3):
    expected = publish(s3, {f"bucket/set/{n}.tar": shard(n) for n in range(2)})
    s3.files["bucket/set/0_stats.json"] = b"{}"
    for pattern in ("set/{0..1}.tar", "set/*.tar", "set/?.tar", "**/*.tar", "set/", "set", ""):
        assert read(f"s3://bucket/{pattern}") == expected, pattern
    assert "s3://bucket/set/2.tar does not exist" in str(error_of("s3://bucket/set/{0..2}.tar"))
    cuts = iter([20_000])
    s3.cut = lambda start, stop: next(cuts, stop) if stop - start > 20_000 else stop
    assert read("s3://bucket/set/") == expected


@pytest.mark.parametrize(
    ("protocol", "start"), [("http", "fork"), ("s3", "fork"), ("http", "spawn")]
)
def test_ranks_and_workers_read_each_sample_once(server, request, protocol, start):
    if start not in multiprocessing.get_all_start_methods():
        pytest.skip(f"no {start} on this system")
    expected = publish(server, {f"bucket/{n}.tar": shard(n, count=n + 3) for n in range(3)})
    if protocol == "s3":
        request.getfixturevalue("s3")
    source = open_source(f"{server.url if protocol == 'http' else 's3:/'}/bucket/{{0..2}}.tar")
    found = []
    for rank, workers in enumerate([1, 0] if start == "spawn" else [2, 2]):
        context = {"multiprocessing_context": start, "timeout": 300} if workers else {}
        share = RankShare(source, 2, rank, 2, workers)
        loader = DataLoader(share, None, num_workers=workers, collate_fn=list, **context)
        found += [sample for batch in loader for sample in batch]
    assert sorted(found, key=expected.index) == expected
    assert list(source.read()) == expected  # The workers left this process's connections alone.


def test_scoring_by_name_refuses_class_indices(server, imagetaxa, picture, tiny_siglip, tiny_dino):
    members = {f"{n}.png": picture(["red", "blue"][n % 2], n) for n in range(8)}
    server.files["0.tar"] = tar_bytes(members | {f"{n}.cls": b"%d" % (n % 2) for n in range(8)})
    Path("names.txt").write_text("red\nblue\ngreen")
    settings = [f"--model.vision_language={tiny_siglip}", f"--model.self_supervised={tiny_dino}"]
    settings += [f"--data.images={server.url}/0.tar", "--model.vocabulary=names.txt"]
    settings += ["--config=discover.yaml", "--model.k=2", "--out=run"]
    for command in (["test"], ["predict", "--model.gcd_split=true"]):
        with pytest.raises(SystemExit, match=r"class indices, not names.*classnames\.txt"):
            imagetaxa(*command, *settings)
    imagetaxa("predict", *settings)
    with Path("run/images.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 8
    server.files["classnames.txt"] = b"red\nblue\n"
    imagetaxa("test", *settings)
    assert Path("run/metrics.json").exists()
