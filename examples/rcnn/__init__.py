"""Cascade R-CNN, Faster R-CNN and Mask R-CNN on your own data. See README.md beside this file."""
