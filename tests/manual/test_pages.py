import re

import pytest
import yaml

from tests.manual.generate import COMMAND, GENERATORS, text_of
from tests.manual.generate.commands import all_commands
from tests.manual.pages import PAGES, QUICK_START, ROOT, anchors, commands, manifests, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

NAMING_FOLDERS = "src", "charts", "examples", "benchmarks", "tests"
FLAGS = {
    words: {flag for argument in command.arguments for flag in argument.names} | {"--help"}
    for words, command in all_commands().items()
}


def mentions(page):
    """The words after each `berth`, in code spans and in shell blocks."""
    texts = re.findall(r"`(berth [^`]+)`", prose(page)) + [command.text for command in commands(page)]
    return [found.split() for text in texts for found in re.findall(r"(?:^|[(/]|\| )berth ([^|)>]+)", text)]


def command_of(words):
    return next((name for name in (tuple(words[:2]), tuple(words[:1])) if name in FLAGS), None)


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_commands_and_their_flags_exist(page):
    for words in mentions(page):
        name = command_of(words)
        assert name, words
        if name != ("sandbox", "kubectl"):
            used = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
            assert used <= FLAGS[name], words


@pytest.mark.parametrize("page", GENERATORS, ids=lambda page: page.name)
def test_generated_pages_are_current(page):
    is_current = page.read_text() == text_of(page)
    assert is_current, f"{page.relative_to(ROOT)} is out of date; run `{COMMAND}`, and commit the result"


def test_every_command_is_in_a_written_page():
    named = {command_of(words) for page in PAGES if page not in GENERATORS for words in mentions(page)}
    assert {name[0] for name in FLAGS} == {name[0] for name in named}


def test_the_readme_and_the_references_index_lead_to_every_page():
    linked = {
        (index.parent / file).resolve()
        for index in (ROOT / "README.md", ROOT / "docs/reference/README.md")
        for file in re.findall(r"\]\(([\w./-]+\.md)", prose(index))
    }
    assert {page.resolve() for page in PAGES[1:]} - linked == set()


def test_pages_that_the_code_names_exist():
    files = [path for folder in NAMING_FOLDERS for path in (ROOT / folder).rglob("*")]
    texts = (path.read_text() for path in files if path.suffix in (".py", ".js", ".yaml", ".txt", ".tpl"))
    named = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_shows_what_the_quick_start_runs():
    install, *shown = commands(ROOT / "README.md")
    run = [(each.text, each.output) for each in commands(QUICK_START)]
    assert install.text == "pip install ."
    assert [each.text for each in shown if (each.text, each.output) not in run] == []


def is_part(part, whole):
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and is_part(value, whole[key]) for key, value in part.items())
    return part == whole


def test_the_guides_show_manifests_that_the_examples_have():
    """So a manifest that a reader copies is one that the commands have applied."""
    files = (ROOT / "examples").rglob("*.yaml")
    examples = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    shown = [each for page in PAGES if page.parent.name == "guides" for each in manifests(page)]
    assert shown
    assert [each for each in shown if not any(is_part(each, example) for example in examples)] == []


def test_make_targets_exist():
    named = {
        target for page in PAGES for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", page.read_text())
    }
    assert named == set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)) - {"lint"}
