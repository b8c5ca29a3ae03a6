task: control
problem: corridor
methods: [q_learning]
step_size: 0.5
seeds: 2
steps: 200
record_every: 100
