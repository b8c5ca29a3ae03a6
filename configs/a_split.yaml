# TDE misses the true values, even with a table.
#
# td and be_double_sample reach the true values (1/2, 1, 0). tde and be_single_sample reach
# (1/2, 3/4, 1/4): they give up accuracy in B and C to make the TD error out of A smaller.
problem: a_split
methods: [td, tde, be_single_sample, be_double_sample]
step_size: 0.01
seeds: 4000
steps: 5000
