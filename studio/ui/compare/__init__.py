"""The current result beside a baseline and other scenarios."""
