"""Changes an audio classifier's Grad-CAM map with a perturbation that the sound masks, for `perturb audio`."""
