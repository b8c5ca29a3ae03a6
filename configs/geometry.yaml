# Two features, four objectives, and four places to end.
#
# The random walk's values are a constant and a cosine. Each rule flows to its own objective's
# minimum: PBE, TDE, BE and VE in turn. The report draws the plane in which they do.
problem: random_walk
approximator: {fourier: 1}
methods: [off_policy_td, tde, be_double_sample, monte_carlo]
step_size: 0.002
steps: 50000
record_every: log
seeds: 400
exact_curves: true
