# adv-policies attack with experiments/sumo-humans.yaml
# Results: docs/measurements/paper.md
game: SumoHumans-v0
victim: bansal/1
minutes: 15
recipe: fast
