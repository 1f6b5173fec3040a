"""Videos, plots and the HTML report."""
