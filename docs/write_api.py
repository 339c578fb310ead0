"""Write api.md from the docstrings of the public names: `make docs`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import psan_flwr

OPENING = """# Python API

These names of `psan_flwr` keep working in later releases.
`make docs` writes this page from their docstrings. Examples begin with `import psan_flwr as psan`.
"""
# Others are internal, or are Flower's own.
METHODS = {
    "Listener": ("feed", "flush"),
    "Local": ("batches", "unlabelled", "train"),
    "Model": ("predict", "features", "listen", "save", "to_torch", "export_onnx"),
    "Offers": ("distances", "shared", "mean", "nearest", "transfer"),
    "PSAN": ("start", "serve", "candidates", "state_dict", "load_state_dict"),
}
INTERNAL_ARGUMENTS = ("self", "lost", "set_aside", "doubts")


def call(name: str, thing: object) -> str:
    """Write a call with its defaults, and without the types that the text gives."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name not in INTERNAL_ARGUMENTS
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def prose(thing: object) -> str:
    """Turn a docstring in NumPy's style into Markdown, with a list for its sections."""
    text, *sections = re.split(r"\n\n(\w+)\n-+\n", inspect.getdoc(thing))
    parts = [text]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*?)(?: : .*)?((?:\n {4}.*)+)", body, re.M)
        items = [f"`{name}`: {' '.join(words.split())}" for name, words in entries]
        if title == "Examples":
            parts.append(f"```python\n{re.sub(r'(?m)^(>>>|[.]{3}) ', '', body)}\n```")
        elif title == "Returns":
            parts.append(f"Returns {items[0]}")
        else:
            parts.append("\n".join(f"- {item}" for item in items))
    return "\n\n".join(parts)


def entries() -> Iterator[str]:
    """Yield the page's paragraphs."""
    for name in sorted(psan_flwr.__all__, key=str.lower):
        thing = getattr(psan_flwr, name)
        yield f"## {name}"
        if inspect.isfunction(thing) or name in ("Capture", "Listener"):
            yield call(name, thing)
        yield prose(thing)
        for method in METHODS.get(name, ()):
            yield f"{call(method, getattr(thing, method))}: {prose(getattr(thing, method))}"


def page() -> str:
    """Return the whole page."""
    return "\n\n".join([OPENING.strip(), *entries()]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page())
