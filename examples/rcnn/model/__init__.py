"""The detector's graph. Boxes are left, top, right, bottom, in pixels."""
