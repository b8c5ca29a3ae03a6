# Four estimators of a start value, and Monte Carlo tables of V and Q.
#
# Only the walk's last step pays, so the per-decision estimate is the ordinary one, whose variance
# is 1.020125 an episode. Every-visit Monte Carlo reuses each episode's return many times.
problem: random_walk
methods:
  - ordinary_is
  - weighted_is
  - per_decision_is
  - weighted_per_decision_is
  - first_visit_mc
  - every_visit_mc
episodes: 1000
record_every: log
seeds: 2000
