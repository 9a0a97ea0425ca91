"""Renders an application's OpenAPI document as a page that loads nothing from other origins."""

import mimetypes
from pathlib import Path
from typing import Any

import jinja2
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

PACKAGE_DIRECTORY = Path(__file__).parent


def add_openapi_page(app: FastAPI) -> None:
    """Serve the page at `/docs`, and redirect `/` to it."""
    # Windows' registry may map .js to text/plain, which browsers reject for a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/static", StaticFiles(directory=PACKAGE_DIRECTORY / "static"))
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE_DIRECTORY), autoescape=True
    )
    environment.filters["format_type"] = _format_type

    @app.get("/docs", include_in_schema=False)
    def get_page() -> HTMLResponse:
        return HTMLResponse(environment.get_template("page.html.j2").render(app.openapi()))

    @app.get("/", include_in_schema=False)
    def redirect_to_page() -> RedirectResponse:
        return RedirectResponse("docs")


def _format_type(schema: dict[str, Any]) -> str:
    """Return a JSON Schema's type as text, such as `array of string | null`."""
    match schema:
        case {"$ref": reference}:
            return reference.rpartition("/")[2]
        case {"anyOf": alternatives}:
            return " | ".join(map(_format_type, alternatives))
        case {"enum": values}:
            return " | ".join(f'"{value}"' for value in values)
        case {"items": item_schema}:
            return f"array of {_format_type(item_schema)}"
        case {"additionalProperties": dict(value_schema)}:
            return f"object of {_format_type(value_schema)}"
    return schema.get("type", "any")
