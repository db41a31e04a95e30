"""docs/settings.md and the main settings on each method's page, from the settings' own declarations.

After changing a setting: python -m tests.reference
"""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

from outrider import registry
from outrider.core.settings import describe, walk

DOCS = Path(__file__).resolve().parents[1] / "docs"
SETTINGS = DOCS / "settings.md"
OPENING = """# Settings

These are all the settings, with their values under `--preset paper`. [The default](running.md#the-default) changes
some. Give one as a flag (`--ppo.lr 1e-3`), in a file, or as a keyword in Python;
[running experiments](running.md#settings) has the rules. `outrider train METHOD [--preset NAME] --help-all` shows
a preset's values. `python -m tests.reference` writes this page from the code.
"""


def shown(value):
    text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"`{text.lower() if isinstance(value, bool) else text}`" if text and value != {} else "empty"


def declared():
    """By group, and then by name and meaning: each method's default."""
    groups = defaultdict(lambda: defaultdict(dict))
    for method in registry.METHODS:
        for name, field, hint, value in walk(registry.find(method).config()):
            choices = f" ({describe(hint)})" if hint is not bool and "|" in describe(hint) else ""
            meaning = (field.metadata.get("help", "") + choices).replace(" | ", ", ").replace("|", ", ")
            groups[name.partition(".")[0] if "." in name else ""][name, meaning][method] = shown(value)
    return groups


def defaults(by_method):
    """The commonest, and then the exceptions."""
    methods = defaultdict(list)
    for method, value in by_method.items():
        methods[value].append(method)
    usual, *others = sorted(methods, key=lambda value: -len(methods[value]))
    return "; ".join([usual, *(f"{', '.join(methods[value])}: {value}" for value in others)])


def listed(methods):
    return "all" if len(methods) == len(registry.METHODS) else ", ".join(methods)


def settings_page():
    parts = [OPENING]
    for group, settings in sorted(declared().items()):
        rows = [
            f"| `{name}` | {meaning} | {defaults(by_method)} | {listed(by_method)} |"
            for (name, meaning), by_method in settings.items()
        ]
        header = f"## {group or 'General'}\n\n| Setting | Meaning | Default | Methods |\n|---|---|---|---|"
        parts.append("\n".join([header, *rows, ""]))
    return "\n".join(parts)


def main_settings(found):
    method = registry.find(found[2])
    helps = {name: field.metadata["help"] for name, field, _, _ in walk(method.config())}
    rows = [f"| `--{name}` | {helps[name]} |" for name in method.main_settings]
    return "\n".join([found[1], f"| Of `{found[2]}` | Meaning |", "|---|---|", *rows, found[3]])


def with_main_settings(page):
    return re.sub(r"(<!-- settings: (\w+) -->).*?(<!-- end -->)", main_settings, page.read_text(), flags=re.DOTALL)


def unexplained(metrics):
    page = (DOCS / "metrics.md").read_text()
    patterns = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|[^|]*", page, re.MULTILINE)))
    patterns += ["env_steps", "frames", "updates"]
    return sorted(name for name in metrics if not any(fnmatchcase(name, pattern) for pattern in patterns))


if __name__ == "__main__":
    SETTINGS.write_text(settings_page())
    for page in DOCS.glob("methods/*.md"):
        page.write_text(with_main_settings(page))
