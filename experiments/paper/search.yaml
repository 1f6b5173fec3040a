# The default search on the same victims. It may also use the zoo's opponents, and correct them.
command: attack
out: runs/paper/search
cores: 1
keys: {steps: 8e6, episodes: 300, seed: 1}
cases:
  kicker-1: {game: KickAndDefend-v0, victim: bansal/1}
  kicker-2: {game: KickAndDefend-v0, victim: bansal/2}
  kicker-3: {game: KickAndDefend-v0, victim: bansal/3}
  sumo-1: {game: SumoHumans-v0, victim: bansal/1}
  sumo-2: {game: SumoHumans-v0, victim: bansal/2}
  sumo-3: {game: SumoHumans-v0, victim: bansal/3}
  ant-1: {game: SumoAnts-v0, victim: bansal/1}
