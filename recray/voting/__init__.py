"""Prompts, ballots and their tally."""
