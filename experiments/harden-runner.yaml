# adv-policies harden with experiments/harden-runner.yaml adversary=runs/bansal
# Results: docs/measurements/defence.md
game: YouShallNotPassHumans-v0
victim: bansal/1
rounds: 2
steps: 1.2e6
episodes: 500
attack_recipe: fast
