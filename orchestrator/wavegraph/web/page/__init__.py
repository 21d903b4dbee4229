"""The page for people. It reads and acts through `/v1`, like any other client.

routes     its files, and the things that only it needs
drawing    a topology to SVG, with `layout` to say where things go
inherited  the waves that a fork has from its source
items      the values of a map's failed items
static/    HTML, CSS and ES modules, served as they are
"""

from wavegraph.web.page.routes import router

__all__ = ["router"]
