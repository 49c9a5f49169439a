"""MkDocs hooks that add to the site what lies outside docs/.

That is the README and its neighbours, the source files that pages link to, and the program's help.
Pages link to each other as files of the repository, so that they can also be read there.
"""

import re
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
LINK_OUT_OF_DOCS = re.compile(r"(?<=\]\()\.\./([^)#]+)")
HELP_GOES_HERE = "<!-- The help of each command -->"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = files.documentation_pages()
    linked = {path for page in pages for path in LINK_OUT_OF_DOCS.findall(page.content_string)}
    for path in sorted(linked - TOP_PAGES.keys()):
        language = "python" if path.endswith(".py") else "cpp"
        listing = f"# {path}\n\n````{language}\n{(ROOT / path).read_text()}````\n"
        hidden = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, page_for(path), content=listing, inclusion=hidden))
    for path, page in TOP_PAGES.items():
        text = (ROOT / path).read_text().replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    if HELP_GOES_HERE in markdown:
        markdown = markdown.replace(HELP_GOES_HERE, help_of_each_command())
    return LINK_OUT_OF_DOCS.sub(lambda link: page_for(link[1]), markdown)


def page_for(path: str) -> str:
    return TOP_PAGES.get(path) or f"source/{path}.md"


def help_of_each_command() -> str:
    program = Path(sys.executable).with_name("tensorcas")
    printed = subprocess.check_output([program, "help", "--all"], text=True)
    _, *parts = re.split(r"^== (.+) ==$", printed, flags=re.MULTILINE)
    return "\n".join(
        f"### {command}\n\n```text\n{text.strip()}\n```\n"
        for command, text in zip(parts[::2], parts[1::2], strict=True)
    )
