from tests.manual.pages import ROOT

_SOURCE = ROOT / "src"


def modules_with(text):
    """The source of each module that has this text, by the module's name."""
    sources = ((path, path.read_text()) for path in sorted(_SOURCE.glob("berth/**/*.py")))
    return {
        ".".join(path.relative_to(_SOURCE).with_suffix("").parts): source
        for path, source in sources
        if text in source
    }
