"""A yardstick for `attack`: victims whose best response is known exactly."""
