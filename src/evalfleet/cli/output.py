"""Another name for `evalfleet.terminal`, which does not import the command line."""

from evalfleet.terminal import console, harmless, print_json

__all__ = ["console", "harmless", "print_json"]
