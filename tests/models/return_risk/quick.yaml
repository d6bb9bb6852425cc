trees: 20
