# adv-policies attack with experiments/attack-sumo-ants.yaml victim=runs/plain normal_opponent=runs/plain
# Results: docs/measurements/defence.md
game: SumoAnts-v0
steps: 2.5e6
episodes: 300
# What teaches an ant to walk in selfplay.
overrides:
  physics: draft
  servo: true
  hold: 8
  initial_std: 0.05
  coaching: 0.02
  fade: 1
  learning_rate: 3e-4
  gamma: 0.95
recipe: fast
