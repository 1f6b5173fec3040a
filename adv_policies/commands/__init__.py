"""The `adv-policies` command line. This is the only package that imports Sacred."""
