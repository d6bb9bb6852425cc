steps: 4000
test_episodes: 200
study_seeds: 1
study_steps: 1000
study_episodes: 50
