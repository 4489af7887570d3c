"""Event logs: the one parser, and the one fold of events into jobs and their tries."""
