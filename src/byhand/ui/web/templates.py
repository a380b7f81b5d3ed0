"""What the HTML pages share: their outline, and the frame that shows one in a notebook."""

import base64
import html
import json
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from string import Template

ASSETS = Path(__file__).with_name("assets")
IMPORTED = re.compile(r'^((?:import|export) (?:[^";]* from )?)"(\.[^"]+)"', re.MULTILINE)


def saved_page(
    *, title: str, heading: str, body: str, data: object, sheets: Sequence[str], module: str
) -> bytes:
    """A page that holds all that it needs. `body` is HTML, and the `module` reads the `data`."""
    as_json = json.dumps(data, separators=(",", ":"), ensure_ascii=False)
    page = Template((ASSETS / "page.html").read_text("utf-8")).substitute(
        title=html.escape(title),
        heading=html.escape(heading),
        styles=styles("look.css", "pictures.css", *sheets),
        body=body,
        data=as_json.replace("<", "\\u003c"),  # so that a token cannot end the script element
        scripts=modules(module),
    )
    return page.encode(errors="backslashreplace")


def styles(*names: str) -> str:
    """Some style sheets as one element, with their fonts inside."""

    def font(found: re.Match[str]) -> str:
        return f"url({_data_url('font/woff2', (ASSETS / found[1]).read_bytes())})"

    css = "".join((ASSETS / name).read_text("utf-8") for name in names)
    return "<style>" + re.sub(r"url\((fonts/.+?)\)", font, css) + "</style>"


def modules(entry: str) -> str:
    """Elements that run an ES module. It, and all that it imports, are in an import map."""
    urls: dict[str, str] = {}

    def include(name: str) -> str:
        def mapped(found: re.Match[str]) -> str:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), found[2]))
            return f'{found[1]}"{include(path)}"'

        if name not in urls:
            urls[name] = ""
            source = IMPORTED.sub(mapped, (ASSETS / name).read_text("utf-8"))
            urls[name] = _data_url("text/javascript", f"{source}//# sourceURL={name}".encode())
        return name

    include(entry)
    return (
        f'<script type="importmap">{json.dumps({"imports": urls})}</script>\n'
        f'<script type="module">import "{entry}";</script>'
    )


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def framed(page: bytes) -> str:
    """In a frame of its own, so that a notebook's styles and keys stay apart from the page's."""
    style = "width: 100%; height: 720px; border: 1px solid #8884"
    content = html.escape(page.decode())
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{content}"></iframe>'
