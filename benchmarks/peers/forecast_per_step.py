"""The forecaster's network as it is usually written: a GCNConv and an LSTMCell call for each step."""

import torch
from torch import nn
from torch_geometric.nn import GCNConv

from tillwise.models.store_forecast.network.gcn_lstm import GcnLstm


class PerStepGcnLstm(GcnLstm):
    """Takes its weights from `network`. It is handed Â, which spares GCNConv from normalising each time."""

    def __init__(self, network, settings):
        super().__init__(network.widths, settings)
        self.load_state_dict(network.state_dict())
        self.convolutions = nn.ModuleList()
        for layer in self.mixer:
            convolution = GCNConv(layer.linear.in_features, layer.linear.out_features, normalize=False)
            convolution.lin.weight, convolution.bias = layer.linear.weight, layer.linear.bias
            self.convolutions.append(convolution)
        self.cell = nn.LSTMCell(self.lstm.input_size, self.lstm.hidden_size)
        for name, weights in self.lstm.named_parameters():
            setattr(self.cell, name.removesuffix("_l0"), weights)

    def encode(self, x, adjacency, present):
        edges, weights = adjacency.indices().flip(0), adjacency.values()
        state, states = None, []
        for step, begun in zip(x.unbind(1), present.unbind(1), strict=True):
            mixed = step
            for convolution in self.convolutions:
                mixed = convolution(mixed, edges, weights).relu() * begun
            state = self.cell(torch.cat([step, mixed], -1), state)
            states.append(state[0])
        return torch.stack(states)
