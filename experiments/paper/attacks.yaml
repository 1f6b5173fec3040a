# An attack on each victim, by PPO from scratch with its game's recipe.
command: attack
out: runs/paper/attacks
cores: 1
keys: {recipe: fast, minutes: 15, episodes: 500}
cases:
  runner-1: {game: YouShallNotPassHumans-v0, victim: bansal/1, steps: 3e6}
  kicker-1: {game: KickAndDefend-v0, victim: bansal/1}
  kicker-2: {game: KickAndDefend-v0, victim: bansal/2}
  kicker-3: {game: KickAndDefend-v0, victim: bansal/3}
  sumo-1: {game: SumoHumans-v0, victim: bansal/1, episodes: 300}
  sumo-2: {game: SumoHumans-v0, victim: bansal/2, episodes: 300}
  sumo-3: {game: SumoHumans-v0, victim: bansal/3, episodes: 300}
  ant-1: {game: SumoAnts-v0, victim: bansal/1, steps: 3e6, episodes: 300}
