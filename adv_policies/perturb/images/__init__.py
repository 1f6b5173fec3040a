"""Reads labelled images, attacks a classifier on them, and saves the results, for `perturb images`."""
