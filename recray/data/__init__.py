"""From users' files to integer events, split by time."""
