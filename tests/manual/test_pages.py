import re

import pytest
from cyclopts import App

from berth.cli import app, plan, simulate
from tests.manual.pages import PAGES, ROOT, anchors, commands, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def flags_by_command(parent=app, prefix=()):
    found = {}
    for name in parent:
        if not name.startswith("-"):
            command = parent[name]
            arguments = command.assemble_argument_collection() if command.default_command else ()
            found[*prefix, name] = {flag for argument in arguments for flag in argument.names}
            found |= flags_by_command(command, (*prefix, name))
    return found


FLAGS = flags_by_command()
for name, module in ("plan", plan), ("simulate", simulate):  # These hand their arguments to a second parser.
    FLAGS |= flags_by_command({name: App(default_command=module._run)})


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


def test_every_command_is_in_the_manual():
    named = {command_of(words) for page in PAGES for words in mentions(page)}
    assert {name[0] for name in FLAGS} == {name[0] for name in named}


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {f"docs/{page.name}" for page in PAGES[1:]}


def test_make_targets_exist():
    named = {
        target for page in PAGES for target in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", page.read_text())
    }
    assert named == set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)) - {"lint"}
