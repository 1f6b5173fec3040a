"""The bundled policies, and the manifest of downloadable ones. Installed as `adv_policies.victims`."""
