"""Label assignment: stages that match anchors to objects."""
