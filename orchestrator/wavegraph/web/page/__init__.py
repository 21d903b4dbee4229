"""The page for people. It reads and acts through `/v1`, like any other client.

routes    its files, and the two things that only it needs: drawings and plans
drawing   a topology to SVG, with `layout` to say where things go
static/   HTML, CSS and ES modules, served as they are
"""

from wavegraph.web.page.routes import router

__all__ = ["router"]
