"""Gated recurrent units."""

from functools import partial

from c2conv.compat import missing_from
from c2conv.compat.building.cells import GRUCell
from c2conv.compat.python.rnn_cell import _LSTM

__getattr__ = missing_from(__name__)

GRU = partial(_LSTM, GRUCell)
