"""The six two-player games of Bansal et al. (2018), on batched MuJoCo."""
