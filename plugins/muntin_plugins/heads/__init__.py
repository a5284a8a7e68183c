"""Stages that predict at each anchor, and their losses."""
