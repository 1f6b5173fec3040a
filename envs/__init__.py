"""The arenas, as MJCF. Installed as `adv_policies.envs`."""
