"""Strategies that decide where ops run. `strategies` has the table."""
