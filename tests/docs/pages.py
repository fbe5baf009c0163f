"""Parse the manual into code blocks, shell commands, inline tokens and heading anchors."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_QUOTED_STRING_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|\s+#.*""")


@dataclass(frozen=True)
class CodeBlock:
    name: str
    language: str
    text: str


def get_page_id(page):
    return "-".join(page.relative_to(ROOT).with_suffix("").parts).removeprefix("docs-")


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def find_inline_tokens(page, *token_types):
    children = (child for token in parse_page(page) for child in token.children or [])
    return [child for child in children if child.type in token_types]


def find_link_targets(page):
    tokens = find_inline_tokens(page, "link_open", "image")
    return [token.attrs.get("href") or token.attrs["src"] for token in tokens]


def find_anchors(page):
    """Return the GitHub-style anchor of each heading, keyed by token index."""
    tokens, anchors, slugs = parse_page(page), {}, []
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            anchors[index] = f"{slug}-{slugs.count(slug)}" if slug in slugs else slug
            slugs.append(slug)
    return anchors


def find_code_blocks(language=None, pages=PAGES):
    blocks = []
    for page in pages:
        anchors, anchor = find_anchors(page), ""
        for index, token in enumerate(parse_page(page)):
            anchor = anchors.get(index, anchor)
            if token.type == "fence" and language in (None, token.info):
                blocks.append(CodeBlock(f"{get_page_id(page)}-{anchor}", token.info, token.content))
    return blocks


def split_arguments(command):
    return shlex.split(command, comments=True)


def split_commands(block):
    """Return the shell commands in `block`. A trailing backslash or an open quote continues a command."""
    commands, pending_text = [], ""
    for line in block.text.replace("\\\n", "").splitlines(keepends=True):
        pending_text += line
        try:
            arguments = split_arguments(pending_text)
        except ValueError:
            continue
        if arguments:
            commands.append(_QUOTED_STRING_OR_COMMENT.sub(r"\1", pending_text).strip())
        pending_text = ""
    assert not pending_text, f"{block.name}: unterminated quote"
    return commands
