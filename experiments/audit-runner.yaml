# adv-policies audit with experiments/audit-runner.yaml
# Results: docs/measurements.md
game: YouShallNotPassHumans-v0
victim: bansal/1
minutes: 8
