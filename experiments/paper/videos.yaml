# The normal opponent beside the adversary, from the same starts.
command: video
out: runs/paper/videos
keys: {victim: bansal/1, panels: [normal, opponent], format: gif, width: 256, height: 176, episodes: 2}
cases:
  runner: {game: YouShallNotPassHumans-v0, opponent: runs/paper/attacks/runs/runner-1}
  kicker: {game: KickAndDefend-v0, opponent: runs/paper/attacks/runs/kicker-1}
  sumo: {game: SumoHumans-v0, opponent: runs/paper/attacks/runs/sumo-1}
