"""The files of `perturb table` and `perturb text`: reading the data and the model, and writing the results."""
