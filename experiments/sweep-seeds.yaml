# adv-policies sweep with experiments/sweep-seeds.yaml out=runs/seeds
command: attack
keys:
  game: YouShallNotPassHumans-v0
  steps: 2e6
  episodes: 200
grid:
  victim: [bundled/1, bansal/1]
  seed: [0, 1, 2]
