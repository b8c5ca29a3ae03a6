# Emphatic TD ends nearer the true values than TD.
#
# The Collision task of Ghiassian and Sutton (2021); each seed draws its own features. Mean root VE
# over the run is 0.33 for off_policy_td and 0.12 for emphatic_td. The gap lies in their fixed
# points, where it is 0.31 and 0.11. The table's figures are larger: they are roots of mean VE.
problem: collision
methods:
  - {name: off_policy_td, step_size: 1/32}
  - {name: emphatic_td, step_size: 1/256}
seeds: 500
steps: 20000
record_every: 20
