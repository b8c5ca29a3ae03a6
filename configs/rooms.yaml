# Traces improve the fixed point, at a price in variance.
#
# One of the eight goals in the four rooms. Lambda 0.9 takes root VE at off_policy_td's fixed point
# from 0.23 to 0.09, but its runs end near 0.2, and with the high-variance behaviour far above 1.
# tree_backup, whose trace holds no ratios, gains less, and ends near its fixed point in both.
problem: {name: rooms, goal: 0, high_variance: [false, true]}
methods:
  - off_policy_td
  - {name: off_policy_td, lambda: 0.9}
  - {name: tree_backup, lambda: 0.9}
step_size: 1/512
seeds: 100
steps: 50000
