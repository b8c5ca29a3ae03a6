# The Bellman error cannot be learned from data.
#
# Both variants give the same distribution of features and rewards, so td and tde, which see only
# those, end alike in both. The BE minimum is (0, 0) in the first and (-0.332, 0.166) in the
# second. be_double_sample tells them apart only because it can redraw from the hidden state.
# The runs close in slowly: at the last step their mean is still up to 0.04 from its fixed point.
problem: {name: unlearnable_be, variant: [1, 2]}
methods: [td, tde, be_double_sample]
step_size: 0.005
steps: 50000
