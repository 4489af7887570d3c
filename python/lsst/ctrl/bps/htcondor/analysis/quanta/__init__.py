"""A run's quanta: what has become of them, which are in the Butler, and how to make those that are left."""
