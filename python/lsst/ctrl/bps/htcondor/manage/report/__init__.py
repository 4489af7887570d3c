"""``bps report`` and ``bps status``."""
