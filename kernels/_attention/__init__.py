"""The parts of paged attention."""
