"""How much will each store sell of each product? A GCN-LSTM on the graph of nearby stores."""
