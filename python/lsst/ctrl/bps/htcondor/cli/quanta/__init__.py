"""``quanta``: what has become of the quanta of some runs, and which are in the Butler."""
