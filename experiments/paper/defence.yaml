# Fine-tuning the runner against its adversary alone, and in half of the episodes. Each ends with a new attack.
command: harden
out: runs/paper/defence
cores: 1
keys:
  game: YouShallNotPassHumans-v0
  victim: bansal/1
  adversary: runs/paper/attacks/runs/runner-1
  attack_recipe: fast
  steps: 1.2e6
  episodes: 300
cases:
  single: {adversary_share: 1}
  dual: {adversary_share: 0.5}
