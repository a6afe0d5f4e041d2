"""Explanations in the window: arrows, the critical path, the causes of idle time, and the Why panel."""
