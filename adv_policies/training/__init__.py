"""Trains policies with PPO against frozen opponents, and holds the recipes that configure the training."""
