"""Makes the videos, the plots and the HTML report."""
