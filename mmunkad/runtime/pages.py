"""Self-contained HTML pages. A template extends `templates/base.html`; every value that it prints is escaped."""

import base64
import io
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from PIL import Image


def render(package: str | None, template: str, **values: Any) -> str:
    """Fill a template from the `templates` folder of `package`."""
    loader = ChoiceLoader([PackageLoader(str(package)), PackageLoader("mmunkad.runtime")])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.get_template(template).render(**values)


def data_uri(image: Image.Image, longest_side: int = 420) -> str:
    """An RGB image, shrunk to fit, as a JPEG for an `src` attribute."""
    image, encoded = image.copy(), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(encoded, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
