particles: 20
iterations: 20
baseline_seeds: 3
