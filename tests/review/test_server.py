"""`imagetaxa review`, as a process on 127.0.0.1, and its page in a browser."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from imagetaxa import Review
from lightning_app.cli import main
from lightning_app.data.images.identity import picture_id
from lightning_app.files import write_atomic
from lightning_app.outputs.report import categories_page
from lightning_app.outputs.report.html import read_page
from lightning_app.results.decisions import read_record
from tests.support import ROOT
from tests.support.browsers import wait_for
from tests.support.colour_photos import table
from tests.support.reports import rename, save, stored_images, titles

RUN = "runs/discover"
COLOURS = ["red", "blue", "lime", "yellow"]


@pytest.fixture(scope="module", autouse=True)
def patience():
    expect.set_options(timeout=60_000)
    yield
    expect.set_options(timeout=None)


@pytest.fixture(scope="module")
def discover(tiny_siglip, tiny_dino):
    models = [f"--vision-language={tiny_siglip}", f"--self-supervised={tiny_dino}"]
    return lambda: main(["discover", "photos", *models, "--vocabulary=names.txt", "--k=2"])


@pytest.fixture(scope="module")
def discovered(tmp_path_factory, picture, discover):
    """A folder with 64 photos in four colours, which discovery put in two categories."""
    with chdir(folder := tmp_path_factory.mktemp("review")):
        for offset, colour in enumerate(COLOURS):
            for seed in range(16):
                data = picture(colour, 100 * offset + seed)
                write_atomic(Path("photos", f"{colour}-{seed:02}.png"), data)
        Path("names.txt").write_text("oak\nviolin\nkayak\ntulip\nanvil\nzebra\nquilt\nigloo\n")
        discover()
    return folder


@contextmanager
def serving(*args, folder=None, **variables):
    settings = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "BROWSER": ""} | variables
    command = [sys.executable, ROOT / "cli.py", "review", *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=os.environ | settings, **pipes) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), process.stderr.read()
            yield SimpleNamespace(process=process, address=address)
        finally:
            process.kill()


@pytest.fixture
def serve(discovered, imagetaxa, tmp_path):
    """Starts a server in a copy of the discovered folder."""
    shutil.copytree(discovered, tmp_path, dirs_exist_ok=True)
    with ExitStack() as servers:
        yield lambda run=RUN, *args: servers.enter_context(serving(run, *args))


def truth(key):
    return f"<b>{key.split('-')[0]}"


def asked(page):
    return page.locator(".asked:not([inert]) figcaption").text_content()


def answer(page, name=None):
    """Answer with one key if the name is offered, or else type it. Return the image's key."""
    key = asked(page)
    name, offered = name or truth(key), page.locator(".choice > :last-child").all_text_contents()
    if name in offered:
        page.keyboard.press(str(offered.index(name) + 1))
    else:
        page.keyboard.press("t")
        page.keyboard.insert_text(name)
        page.keyboard.press("Enter")
    return key


def expect_saved(page):
    expect(page.locator("#save")).to_have_text("✓ Saved")


def call(server, route="", body=None, path=None, **headers):
    """Make one request, and return the response with its `data`."""
    address = urlsplit(server.address)
    connection = HTTPConnection("127.0.0.1", address.port)
    method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
    headers["Content-Type"] = "application/json"
    connection.request(method, path or address.path + route, text, headers)
    response = connection.getresponse()
    response.data = response.read()
    connection.close()
    return response


def test_answers_relabel_the_rest_and_a_spot_check_measures_them(page, serve):
    server = serve()
    page.goto(server.address)
    page.get_by_role("link", name="Review").click()
    first = answer(page, "a mistake")
    assert asked(page) != first
    page.keyboard.press("u")
    assert asked(page) == first
    page.keyboard.press("s")
    assert asked(page) != first
    keys = [answer(page) for _ in range(8)]
    expect(page.locator(".meter")).to_contain_text("8 answers")
    rows = page.locator("#tree a")
    assert sorted(rows.all_text_contents()) == sorted(f"<b>{it} 16" for it in COLOURS)
    page.reload()
    assert sorted(rows.all_text_contents()) == sorted(f"<b>{it} 16" for it in COLOURS)

    page.fill("#search", "something without <b>red")
    matches = page.locator("section", has_text="Best matches").locator(".tile")
    expect(matches).to_have_count(48)
    assert not any(key.startswith("red") for key in titles(matches))

    page.get_by_role("link", name="Spot check", exact=True).click()
    page.click("#draw")
    asked(page)
    drawn = Review(RUN).unchecked
    assert len(drawn) == 50 and not set(drawn) & set(keys)
    assert [answer(page) for _ in range(49)] == drawn[:49]
    answer(page, "another thing")
    expect(page.locator(".accuracy")).to_contain_text("98% right (90 to 100)")

    server.process.send_signal(signal.SIGINT)
    assert server.process.wait() == 0
    names = {row["key"]: row["name"] for row in table(f"{RUN}/images.csv")}
    assert names.pop(drawn[-1]) == "another thing"
    assert all(names[key] == truth(key) for key in keys + drawn[:49])
    page.goto(Path(RUN, "report.html").resolve().as_uri())
    shown = {
        name: int(size) for name, size in (it.rsplit(" ", 1) for it in rows.all_text_contents())
    }
    assert shown == {name: len(own) for name, own in stored_images(RUN).items()}


def test_a_killed_server_loses_nothing(page, serve, imagetaxa):
    Path("photos").rename("moved")
    server = serve(RUN, "--images=moved")
    page.goto(server.address + "#review")
    keys = [answer(page) for _ in range(3)]
    expect(page.locator(".asked figure img")).to_have_js_property("naturalWidth", 48)
    asked(page)
    server.process.kill()
    server.process.wait()
    keys.append(answer(page))
    expect(page.locator("#save")).to_contain_text("Not saved")
    expect(page.get_by_role("alert")).to_contain_text("The server has stopped")
    file = save(page, "labels.csv")

    page.on("dialog", lambda warning: warning.accept())
    page.goto(serve(RUN, "--images=moved").address + "#review")
    expect(page.locator(".meter")).to_contain_text("3 answers")
    names = {row["key"]: row["name"] for row in table(f"{RUN}/images.csv")}
    assert all(names[key] == truth(key) for key in keys[:3])
    imagetaxa("correct", RUN, file)
    page.reload()
    expect(page.locator(".meter")).to_contain_text("4 answers")


def test_a_rename_reaches_the_images_that_the_page_lacks(page, serve, discover, monkeypatch):
    monkeypatch.setattr(categories_page, "MAX_IMAGES", 20)
    monkeypatch.setattr(categories_page, "MAX_THUMBNAILS", 10)
    discover()
    (old, members), other = stored_images(RUN).items()
    page.goto(serve().address)
    rename(page, old, "Hunde")
    page.locator(".tile").first.click()
    page.fill("#destination", "moved")
    page.press("#destination", "Enter")
    expect_saved(page)
    page.click("#viewer-undo")
    expect_saved(page)
    expected = dict([("Hunde", members), other])
    wait_for(lambda: stored_images(RUN) == expected)  # while the server runs


def test_the_page_shows_a_renamed_category_that_answers_split(page, serve, imagetaxa):
    server = serve()
    (old, members), _ = stored_images(RUN).items()
    page.goto(server.address)
    rename(page, old, "Bunt")
    expect_saved(page)
    page.goto(server.address + "#review")
    for _ in range(8):
        answer(page)
    asked(page)
    expect_saved(page)
    page.goto(server.address + "#")
    colours = {truth(key) for key in members}
    wait_for(lambda: colours <= stored_images(RUN).keys() and "Bunt" not in stored_images(RUN))
    split = stored_images(RUN)
    expect(page.locator(".card", has_text="Bunt")).to_have_count(0)
    expect(page.locator(".card")).to_have_count(len(split))

    page.goto(Path(RUN, "report.html").absolute().as_uri())
    rename(page, min(split.keys() - colours), "Other")
    imagetaxa("correct", RUN, save(page, "labels.csv"))
    named = {it.name for it in read_record(Path(RUN, "decisions.jsonl")) if it.verdict == "named"}
    assert named == {"Bunt", "Other"}


def test_a_tag_is_saved_and_an_image_in_a_shard_is_shown(page, serve, imagetaxa, tiny_siglip):
    imagetaxa("pack", "photos", "--out=shards")
    imagetaxa("tag", "shards", f"--vision-language={tiny_siglip}", "--tree=names.txt")
    server = serve("runs/tag")
    page.goto(server.address + "#images")
    page.locator(".tile").first.click()
    key = page.locator("#key").text_content()
    expect(page.locator(".large [src^='image/']")).to_have_js_property("naturalWidth", 48)
    page.keyboard.press("t")
    page.keyboard.type("Rex\n")
    expect_saved(page)
    server.process.terminate()
    server.process.wait()
    assert stored_images("runs/tag")["Rex"] == [key]


@pytest.fixture(scope="module")
def audit(tmp_path_factory, picture, tiny_siglip, tiny_dino):
    """A served audit of a large HEIC photo, two identical files and another photo."""
    folder = tmp_path_factory.mktemp("audit")
    Image.new("RGB", (900, 600), "green").save(heic := io.BytesIO(), "HEIF")
    files = {"a/large.heic": heic.getvalue(), "a/other.png": picture("blue")}
    files |= dict.fromkeys(["a/first.png", "b/second.png"], picture("red"))
    with chdir(folder):
        for key, data in files.items():
            write_atomic(Path("photos", key), data)
        models = [f"--vision-language={tiny_siglip}", f"--self-supervised={tiny_dino}"]
        main(["audit", "photos", *models])
    with serving("runs/audit", folder=folder) as server:
        server.folder, server.run = folder, folder / "runs/audit"
        server.pictures = {key: picture_id(data) for key, data in files.items()}
        yield server


def test_only_its_own_page_is_answered(audit):
    address, picture = urlsplit(audit.address), audit.pictures["a/first.png"]
    token, own = address.path.strip("/"), f"http://{address.netloc}"
    drop = [{"time": 1, "verdict": "dropped", "path": [""], "picture": picture, "key": "a"}]
    for route, body in [("", None), (f"image/{picture}", None), ("decisions", drop)]:
        for wrong in ["/", f"/{token[:-1]}/", f"/{token}x/", "/%C3%A9/"]:
            assert call(audit, body=body, path=wrong + route).status == 403
        assert call(audit, route, body, Host=f"photos.example:{address.port}").status == 403
        for origin in ["null", "http://photos.example", f"{own}0"]:
            refused = call(audit, route, body, Origin=origin)
            assert refused.status == 403 and token.encode() not in refused.data
    assert not (audit.run / "decisions.jsonl").exists()

    response = call(audit, Origin=own)
    policy = response.headers["Content-Security-Policy"]
    assert response.status == 200 and response.headers["Referrer-Policy"] == "no-referrer"
    assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy and token.encode() not in response.data


def test_only_the_runs_unchanged_images_are_served(audit, picture):
    large = call(audit, f"image/{audit.pictures['a/large.heic']}")
    assert Image.open(io.BytesIO(large.data), formats=["JPEG"]).size == (900, 600)
    assert call(audit, f"image/{audit.pictures['a/other.png']}").status == 200
    (audit.folder / "photos/a/other.png").write_bytes(new := picture("white"))
    for name in [audit.pictures["a/other.png"], picture_id(new), "a/first.png", "../config.yaml"]:
        assert call(audit, f"image/{name}").status == 404


@pytest.mark.parametrize(
    "fault",
    [{"verdict": "placed"}, {"verdict": "?"}, {"path": []}, {"path": [" "]}, {"time": 10**20}],
)
def test_a_bad_decision_is_refused(audit, fault):
    picture = audit.pictures["a/first.png"]
    good = {"time": 1, "verdict": "relabelled", "path": ["c"], "picture": picture, "key": "a"}
    assert call(audit, "decisions", [good, good | fault]).status in (400, 422)
    assert not (audit.run / "decisions.jsonl").exists()


def test_an_audits_decision_is_saved_and_no_log_has_the_token(page, audit):
    page.goto(audit.address)
    page.get_by_role("button", name="Keep").last.click()
    expect_saved(page)
    audit.process.terminate()
    assert urlsplit(audit.address).path.strip("/") not in "".join(audit.process.communicate())
    [(_, verdict, _, _, key), _] = read_page(audit.run)["decisions"]
    assert (verdict, key) == ("kept", "b/second.png")


def test_a_used_port_and_a_run_without_its_report_are_explained(serve, imagetaxa):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            with pytest.raises(SystemExit, match=f"Cannot use port {port}"):
                imagetaxa("review", RUN, "--port", port)
    Path(RUN, "report.html").unlink()
    with pytest.raises(SystemExit, match="run `discover` again"):
        imagetaxa("review", RUN)


def test_the_browsers_command_line_has_an_address_that_works_once(serve):
    Path("browser.py").write_text("import os, sys; os.mkdir(sys.argv[1].split('/')[3] + '.seen')")
    with serving(RUN, DISPLAY=":0", BROWSER=f"{sys.executable} browser.py %s") as server:
        [seen] = wait_for(lambda: list(Path().glob("*.seen")))
        assert seen.stem not in server.address
        first, second = (call(server, path=f"/{seen.stem}/") for _ in range(2))
        assert (first.status, second.status) == (307, 403)
        assert server.address.endswith(first.getheader("Location"))
