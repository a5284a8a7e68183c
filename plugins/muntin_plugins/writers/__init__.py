"""Stages that write labels, for `muntin convert` and `muntin predict --format`."""
