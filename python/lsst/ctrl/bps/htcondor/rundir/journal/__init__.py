"""``journal.jsonl``, and each kind of entry in it."""
