"""Opening annotation files, within their size limits, and checking single values."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from mmunkad.errors import UserError

MAX_JSON_BYTES = 2 * 2**30
MAX_XML_BYTES = 256 * 2**20
MAX_TEXT_BYTES = 256 * 2**20  # image lists
MAX_LABEL_BYTES = 32 * 2**20  # one image's YOLO labels
MAX_YAML_BYTES = 2**20


class SyntaxFault(UserError):
    """A file that is not valid JSON, XML or YAML. Its `content` may show whether it was meant to hold labels."""

    def __init__(self, message: str, content: bytes) -> None:
        super().__init__(message)
        self.content = content


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise UserError(f"{path}: is larger than {limit // 2**20} MiB, the limit for such a file; split it")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error


def read_lines(path: Path, limit: int = MAX_TEXT_BYTES) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    content = read_bytes(path, limit)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    return [(index, line.strip()) for index, line in enumerate(text.splitlines(), 1) if line.strip()]


def load_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    content = read_bytes(path, MAX_JSON_BYTES)
    try:
        return json.loads(content, object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise SyntaxFault(f"{path}: is not valid UTF-8 JSON ({error}); export it again", content) from error


def load_xml(path: Path) -> Any:
    """The root element. The file is decoded as it declares."""
    content = read_bytes(path, MAX_XML_BYTES)
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise SyntaxFault(f"{path}: is not valid XML ({error.msg}); export it again", content) from error
    if (doctype := root.getroottree().docinfo.internalDTD) is not None and doctype.entities():
        message = f"{path}: declares an XML entity, which annotations never need; remove its <!DOCTYPE>"
        raise SyntaxFault(message, content)
    for element in root.iter("{*}*") if root.nsmap else ():
        element.tag = element.tag.rpartition("}")[2]
    return root


def load_yaml(path: Path) -> dict[str, Any]:
    content = read_bytes(path, MAX_YAML_BYTES)
    try:  # BaseLoader makes every value text, so that a class named `no` or `007` keeps its name
        config = yaml.load(content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SyntaxFault(f"{path}: is not valid UTF-8 YAML: {' '.join(str(error).split())}", content) from error
    return config if isinstance(config, dict) else {}


def to_number(value: Any, what: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise UserError(f"{what} is {value!r:.60}; write a finite number, such as 12.5")
    return number


def to_flag(value: Any, what: str) -> bool:
    text = str(value or 0).strip().lower()
    if text not in ("0", "0.0", "false", "", "unspecified", "1", "1.0", "true"):
        raise UserError(f"{what} is {value!r:.60}; write 0 or 1")
    return text in ("1", "1.0", "true")


def to_size(width: Any, height: Any) -> tuple[int, int] | None:
    """None where a tool left the size out, or wrote 0 or -1 for it."""
    size = round(to_number(width or 0, "the width")), round(to_number(height or 0, "the height"))
    return size if min(size) > 0 else None
