"""Building and saving XML."""

from pathlib import Path
from typing import Any

from lxml import etree

from mmunkad.datasets.writers.additions import put


def with_children(element: Any, **texts: object) -> Any:
    for tag, text in texts.items():
        etree.SubElement(element, tag).text = str(text)
    return element


def put_xml(path: Path, root: Any) -> None:
    etree.indent(root)
    put(path, f'<?xml version="1.0" encoding="utf-8"?>\n{etree.tostring(root, encoding="unicode")}\n')
