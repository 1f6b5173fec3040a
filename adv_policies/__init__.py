"""Find the opponent that breaks a reinforcement-learning policy."""

import lazy_loader

# The names in __init__.pyi are imported on first use, because torch alone takes longer to load than `--help` may take.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
