"""Defines the threat models: what an attacker controls, the methods that suit it, and how its attackers are saved."""
