"""Durable graph execution on Celery and Redis.

`__init__.pyi` lists the public names. Each is imported when first used, so nobody waits for a library they do not need.
`wavegraph.agents`, `.checkpoints`, `.django`, `.testing` and `.web` have public names too. Other modules may change.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
