# adv-policies harden with experiments/harden-hopper.yaml adversary=runs/hopper-attack out=runs/hopper-hard
# Results: docs/measurements/observations.md
game: Hopper-v5
victim: runs/hopper/model.zip
deterministic: true
adversary_share: 0.8
steps: 5e5
episodes: 100
attack_recipe: fast
