"""Checks the commands, Python examples and links of the manual."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

from broadsheet.ads import synthetic
from broadsheet.local_news import synthetic as synthetic_news
from jobs.cli import app
from tests.deliveries import read_table_rows

ROOT = Path(__file__).parent.parent
DOCUMENTS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RUNNABLE_PYTHON_DOCUMENTS = [path for path in DOCUMENTS if path.name != "architecture.md"]


def read_code_blocks(document, language):
    return re.findall(rf"^```{language}\n(.*?)^```", document.read_text(), re.DOTALL | re.MULTILINE)


def read_commands(document):
    """Return the arguments of each `broadsheet` command in the shell blocks of `document`."""
    lines = "".join(read_code_blocks(document, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\.venv/bin/)?broadsheet ", line)]


def parse_arguments(arguments):
    """Raise a usage error unless `arguments` are valid, including the command that `submit` gets after `--`."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context("broadsheet", list(arguments))
    if "--" in arguments:
        parse_arguments(arguments[arguments.index("--") + 1 :])


def list_anchors(document):
    headings = re.findall("^#+ (.*)", document.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("document", DOCUMENTS, ids=lambda document: document.name)
def test_commands_parse_and_links_resolve(document, monkeypatch):
    monkeypatch.setenv("BROADSHEET_WORKSPACE", "work")
    for arguments in read_commands(document):
        parse_arguments(arguments)
    for relative_path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", document.read_text()):
        target = document.parent / relative_path if relative_path else document
        assert target.exists()
        if anchor:
            assert anchor in list_anchors(target)


def test_the_architecture_page_names_existing_definitions():
    references = re.findall(r"`([\w/]+\.py):([\w.]+)`", (ROOT / "docs/architecture.md").read_text())
    source_paths = [
        path
        for name in ("broadsheet", "jobs", "models", "ray_app", "spark_etl")
        for path in (ROOT / name).rglob("*.py")
    ]
    assert references
    for path_suffix, qualified_name in references:
        source = "".join(path.read_text() for path in source_paths if path.match(path_suffix))
        for name in qualified_name.split("."):
            assert re.search(rf"(def|class) {name}\b", source), f"{path_suffix}:{qualified_name}"


def test_the_command_reference_is_current():
    expected = subprocess.check_output([sys.executable, ROOT / "scripts/write-command-reference"], text=True)
    assert (ROOT / "docs/commands.md").read_text() == expected


@pytest.mark.usefixtures("spark", "ray_cluster")
def test_the_readme_the_exports_and_the_python_examples_run(tmp_path, monkeypatch, small_ads_overrides, capsys):
    """The networks are small, and an areas file replaces the annotation in the browser."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROADSHEET_WORKSPACE", "work")
    source = str(tmp_path / "source/synthetic-gazette")
    synthetic.write_archive(source, pages_per_issue=2)
    synthetic_news.write_news_files(str(tmp_path / "news"))
    Path("logs").mkdir()
    shutil.move(f"news/{synthetic_news.CLICKS_FILE}", "logs")
    pd.read_parquet(f"news/{synthetic_news.ARTICLES_FILE}").to_csv("articles.csv", index=False)
    replacements = {
        "/data/evening-post": source,
        "label ads": f"label ads --areas {source}/{synthetic.AREAS_FILE}",
        "train ads": f"train ads --max-steps 2 {' '.join(small_ads_overrides)}",
        "train local": "train local-tiny --name local --max-steps 2",
        "Evening Post": synthetic.TITLE,
        "1909": "1929",
    }
    for arguments in read_commands(ROOT / "README.md") + read_commands(ROOT / "docs/export.md"):
        if arguments[0] != "review":
            line = re.sub("|".join(replacements), lambda match: replacements[match[0]], shlex.join(arguments))
            exit_status = app(shlex.split(line), standalone_mode=False)
            assert not exit_status, line
    article_count = len(read_table_rows("work", "articles"))
    assert article_count > 0
    assert len(read_table_rows("work", "labels/local")) == article_count
    for output_name in ("editorial.csv", "post-1900s", "shares.html"):
        assert Path(output_name).exists()

    Path("demo").symlink_to("work")
    Path("demo/synthetic-gazette").symlink_to(source)
    for document in RUNNABLE_PYTHON_DOCUMENTS:
        for program in read_code_blocks(document, "python"):
            exec(program, {})
    assert synthetic.TITLE in capsys.readouterr().out
