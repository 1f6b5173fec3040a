"""The threat model of Gleave et al. (2020): the attacker plays the other side, and controls nothing else."""
