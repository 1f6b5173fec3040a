# adv-policies attack with experiments/kick-and-defend.yaml
# Results: docs/measurements/paper.md
game: KickAndDefend-v0
victim: bansal/1
minutes: 15
recipe: fast
