"""The HTML reports, their plots and their wording."""
