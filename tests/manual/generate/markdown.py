import re


def one_line(text):
    """Docstrings are plain text, in which Markdown would take `<` for a tag and `*` for emphasis."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    return "".join(part if part.startswith("`") else re.sub(r"([<*$])", r"\\\1", part) for part in parts)


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
