"""``bps cancel``."""
