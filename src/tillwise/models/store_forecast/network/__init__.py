"""The GCN-LSTM: its inputs, its layers and its training. `members.gcn_lstm` makes a member of it."""
