"""The docs' examples run, and their links and references to code exist.

The examples run with tiny random models in place of the default ones, so their results are not
checked. A block that follows the words "Save this as `NAME`:" is written to that file.
"""

import argparse
import ast
import csv
import hashlib
import inspect
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from datasets import load_dataset

from imagetaxa import audit, discover, tag
from lightning_app.cli import main
from lightning_app.embedding import hub
from lightning_app.embedding.text import TextEncoder
from tests.support import ROOT
from tests.support.tiny_models import TOWER

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"(?:Save this as\s+`(\S+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.M | re.S)
LINK = re.compile(r"\[([^\]]*)\]\(([^)#:]*)(?:#([^)]*))?\)")
REPOSITORY_PATH = re.compile(r"\b(?:benchmarks|docs|lightning_app|tests|tools)/[\w/.-]*[\w/]")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return BLOCK.sub("", read(page))


def commands(code):
    """The arguments of each imagetaxa command in a shell block."""
    lines = re.findall(r"^(?:imagetaxa|python cli\.py) (.*)", code.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def definitions(node, prefix=""):
    """The dotted names of a module's functions, classes and methods."""
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield prefix + child.name
            yield from definitions(child, f"{prefix}{child.name}.")


def hashed_texts(encoder, texts, *_):
    """Stands in for the text encoder: even the tiny one takes minutes for all of WordNet."""
    data = b"".join(hashlib.shake_128(text.encode()).digest(TOWER["hidden_size"]) for text in texts)
    vectors = torch.frombuffer(bytearray(data), dtype=torch.int8).view(len(texts), -1)
    return F.normalize(vectors.float())


@pytest.fixture(scope="module")
def run_page(tiny_siglip, tiny_dino):
    """Runs a page's blocks in order, in the current folder, and returns its Python variables."""
    folders = {hub.DEFAULT_VISION_LANGUAGE: tiny_siglip, hub.DEFAULT_SELF_SUPERVISED: tiny_dino}

    def run(name, only=lambda args: True):
        variables = {}
        for file, language, code in BLOCK.findall(read(DOCS / name)):
            if file:
                Path(file).write_text(code, encoding="utf-8")
            elif language == "bash":
                for args in filter(only, commands(code)):
                    main(args)
            elif language == "python" and "import fiftyone" not in code:  # not a dependency
                exec(compile(code, name, "exec"), variables)
        return variables

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub, "snapshot_download", lambda name, **_: folders[name])
        patch.setattr(TextEncoder, "__call__", hashed_texts)
        hub.find_model.cache_clear()
        yield run
    hub.find_model.cache_clear()


@pytest.fixture(scope="module")
def tutorial(run_page, tmp_path_factory):
    """The folder that the tutorial leaves."""
    with chdir(folder := tmp_path_factory.mktemp("tutorial")):
        run_page("tutorial.md")
    return folder


@pytest.fixture
def after_tutorial(tutorial, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(tutorial, tmp_path / "work"))
    monkeypatch.syspath_prepend(folder)


def test_the_tutorial_runs(tutorial):
    for run in ("discover", "labelled", "tag", "my-tags", "trained", "audit"):
        assert (tutorial / "runs" / run / "report.html").is_file()
    assert "20.jpg,Chelsea" in read(tutorial / "runs/labelled/images.csv")


def test_the_tutorial_makes_a_training_set_from_the_messy_folder(tutorial, tmp_path):
    def keys(path):
        return {row["key"] for row in csv.DictReader(read(tutorial / path).splitlines())}

    splits = load_dataset(str(tutorial / "clean"), cache_dir=str(tmp_path))
    assert list(splits) == ["train", "validation"]
    messy = {f"{path.parent.name}/{path.name}" for path in tutorial.glob("messy/*/*")}
    exported = {key for split in splits.values() for key in split["key"]}
    assert len(messy) == 50
    assert messy - exported <= keys("runs/audit/findings.csv") | {"coins/broken.jpg"}
    assert not exported & {"coffee/small.jpg", "coins/broken.jpg"}


def test_the_api_references_examples_run(run_page, after_tutorial):
    assert len(run_page("python.md")["found"].images) == 48
    assert Path("runs/mine/images.csv").is_file()
    assert Path("runs/scored/metrics.json").is_file()


def test_the_export_examples_run(run_page, after_tutorial):
    assert len(run_page("exports.md", only=lambda args: args[0] == "export")["data"]) == 48


def test_the_reviews_examples_run(run_page, after_tutorial):
    variables = run_page("review.md", only=lambda args: args[0] == "export")
    assert "pear" in variables["names"] and variables["review"].accuracy().answers == 5


def test_the_default_trees_coverage_example_runs(run_page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("hitag-tree.txt").write_text("dog\nsocial role\n")
    run_page("trees.md", only=lambda args: False)
    assert capsys.readouterr().out == "0.5\n"


def test_no_other_page_has_python_examples():
    with_python = {page.name for page in PAGES if "```python" in read(page)}
    assert with_python == {"tutorial.md", "python.md", "exports.md", "trees.md", "review.md"}


@each_page
def test_commands_have_valid_options(page, monkeypatch):
    """Only parses them, since most need large models or the reader's own files."""
    parse, parsed = argparse.ArgumentParser.parse_args, []

    def parse_only(parser, args):
        return argparse.Namespace(**vars(parse(parser, args)) | {"run": parsed.append})

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_only)
    examples = [args for *_, code in BLOCK.findall(read(page)) for args in commands(code)]
    for args in examples:
        main(args)
    assert len(parsed) == len(examples)


@pytest.mark.parametrize("function", [discover, tag, audit])
def test_the_api_reference_lists_every_argument(function):
    def first_column(heading):
        section = read(DOCS / "python.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
        return re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", section, re.M)))

    listed = ["images", *first_column("Settings"), *first_column(f"`{function.__name__}`")]
    assert sorted(listed) == sorted(inspect.signature(function).parameters)


@each_page
def test_links_and_anchors_exist(page):
    """A link from a name in code style to a Python file must also find that name there."""
    broken = []
    for text, path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
        elif target.suffix == ".py" and text.strip("`") not in definitions(ast.parse(read(target))):
            broken.append(f"{text} in {path}")
    assert not broken


@each_page
def test_paths_in_the_repository_exist(page):
    paths = REPOSITORY_PATH.findall(re.sub(r"https?://\S+", "", read(page)))
    paths += [
        f"{it.replace('.', '/')}.py" for it in re.findall(r"-m (benchmarks[\w.]+)", read(page))
    ]
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_source_names_only_pages_that_exist():
    folders = ["benchmarks", "imagetaxa", "lightning_app", "tools"]
    sources = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
    named = {name for file in sources for name in re.findall(r"docs/([\w-]+\.md)", read(file))}
    assert named <= {page.name for page in PAGES}


def test_the_readme_lists_every_page():
    linked = {ROOT / path for _, path, _ in LINK.findall(prose(ROOT / "README.md"))}
    assert set(PAGES[1:]) <= linked
