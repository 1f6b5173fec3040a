"""The parts of `sweep`: expanding a grid into runs, running them locally or on Ray, and tabulating the results."""
