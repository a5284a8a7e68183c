"""Published multibox anchors of a 728x561 image, for sizes 0.75, 0.5 and 0.25 and ratios 1, 2 and 0.5."""

REFERENCE_ANCHOR_COUNT = 2_042_040
REFERENCE_ANCHORS = [
    [40.13, 40.12, 460.88, 460.87],
    [110.25, 110.25, 390.75, 390.75],
    [180.38, 180.38, 320.62, 320.62],
    [-47.02, 101.74, 548.02, 399.26],
    [101.74, -47.02, 399.26, 548.02],
]
"""Those of pixel (250, 250)."""
