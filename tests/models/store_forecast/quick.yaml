epochs: 2
test_periods: 8
