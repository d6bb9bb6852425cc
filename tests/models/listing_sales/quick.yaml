window: 250
