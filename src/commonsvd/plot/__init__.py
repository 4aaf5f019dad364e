"""Figures. Each function returns a Matplotlib figure and accepts axes to draw on."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
