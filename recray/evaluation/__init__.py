"""Metrics, significance and the reports."""
