"""Factories as a user would write them."""

import torch
from torch import nn


def network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 5), nn.Dropout(0.1), nn.Mish(), nn.Linear(5, outputs))


def too_wide(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)


def momentum(parameters, lr):
    return torch.optim.SGD(parameters, lr, momentum=0.5)
