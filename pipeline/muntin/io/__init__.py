"""Reading and writing images, stacks, video and streams, and atomic file output."""
