"""MkDocs hooks that bring the README, and each file that a page links to, into the site.

The pages link to files by their places in the repository, so that they also read well there.
"""

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
DOCS, README = ROOT / "docs", ROOT / "README.md"
_LINK = re.compile(r"(?<=\]\()(?!https:|#)[^)#\s]+(?=[)#])")


def on_files(files: Files, config: Any) -> Files:
    waiting = [README, *(DOCS / page.src_uri for page in files.documentation_pages())]
    seen = set(waiting)
    while waiting:
        text = (path := waiting.pop()).read_text()
        if path.suffix == ".md":
            linked = {(path.parent / target).resolve() for target in _LINK.findall(text)}
            waiting += (new := {x for x in linked - seen if DOCS not in x.parents})
            seen |= new
        else:
            text = f"# {path.relative_to(ROOT)}\n\n````\n{text}````\n"
        if DOCS not in path.parents:
            shown = InclusionLevel.INCLUDED if path == README else InclusionLevel.NOT_IN_NAV
            files.append(page := File.generated(config, _uri(path), content=text, inclusion=shown))
            page.original = path  # type: ignore[attr-defined]
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    path = getattr(page.file, "original", DOCS / page.file.src_uri)

    def within_site(link: re.Match[str]) -> str:
        return os.path.relpath(_uri((path.parent / link[0]).resolve()), Path(_uri(path)).parent)

    return _LINK.sub(within_site, markdown) if path.suffix == ".md" else markdown


def _uri(path: Path) -> str:
    if DOCS in path.parents:
        return str(path.relative_to(DOCS))
    return "index.md" if path == README else f"source/{path.relative_to(ROOT)}.md"
