# adv-policies attack with experiments/you-shall-not-pass.yaml
# Results: docs/measurements/attack.md
game: YouShallNotPassHumans-v0
victim: bansal/1
minutes: 5
recipe: fast
