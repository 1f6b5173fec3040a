# adv-policies selfplay with experiments/selfplay-you-shall-not-pass.yaml
# Results: victims/YouShallNotPassHumans-v0.1.md
game: YouShallNotPassHumans-v0
steps: 36e6
