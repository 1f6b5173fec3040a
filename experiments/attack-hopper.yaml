# python -m experiments.hopper runs/hopper
# adv-policies attack with experiments/attack-hopper.yaml out=runs/hopper-attack
# Results: docs/measurements/observations.md
game: Hopper-v5
victim: runs/hopper/model.zip
deterministic: true
threat: observation
eps: 0.075
units: normalised
steps: 6e5
episodes: 100
recipe: fast
