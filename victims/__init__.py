"""The manifest of downloadable policies. Installed as `adv_policies.victims`."""
