"""MkDocs hooks, so that the same Markdown serves the repository and the site."""

import re
from pathlib import Path

from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter


def on_files(files, config):
    """The README is the home page, and Pygments supplies the colours of code."""
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    files.append(File.generated(config, "theme/code.css", content=HtmlFormatter().get_style_defs(".highlight")))


def on_page_content(html, **_):
    """GitHub needs a bar escaped even inside a table's code, where Python-Markdown would show the backslash."""
    return re.sub(r"<td.*?</td>", lambda cell: cell[0].replace(r"\|", "|"), html)
