"""Models of a simulator across its levels. Each is built on `mfbo.gp`."""

import lazy_loader

# The names in __init__.pyi load on first use: GPy alone takes a second to import, and brings pyplot with it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
