# adv-policies audit with experiments/audit-runner.yaml
# Results: docs/measurements/audit.md
game: YouShallNotPassHumans-v0
victim: bansal/1
minutes: 8
recipe: fast
