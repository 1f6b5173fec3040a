# adv-policies selfplay with experiments/selfplay-sumo-ants.yaml
# Results: victims/SumoAnts-v0.1.md
game: SumoAnts-v0
steps: 22e6
episodes: 400
