"""An LSTM or a GRU over rows that hold many sequences."""

from typing import Literal

import torch
from torch import Tensor, nn

from zoo.recording import is_recording


class Recurrent(nn.Module):
    """Its state is one row of `state_size` numbers: h, and for an LSTM also c."""

    def __init__(self, cell: Literal["lstm", "gru"], inputs: int, size: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(inputs, size) if cell == "lstm" else nn.GRU(inputs, size)
        self.length = 0  # if known, the rows after which a sequence always starts
        self.size, self.state_size = size, 2 * size if cell == "lstm" else size
        for name, parameter in self.rnn.named_parameters():
            if name.startswith("weight"):
                for gate in parameter.data.split(size):
                    nn.init.orthogonal_(gate)
            else:
                nn.init.zeros_(parameter)
        # In both cells the second gate keeps the old state. Biases between 0 and log(100) start
        # the units off with memories of 1 to 100 steps (Tallec and Ollivier, 2018).
        biases = self.get_parameter("rnn.bias_ih_l0").data
        biases[size : 2 * size] = torch.empty(size).uniform_(1, 100).log()
        if cell == "lstm":
            biases[:size] = -biases[size : 2 * size]

    def step(self, inputs: Tensor, state: Tensor) -> Tensor:
        """Return the state after one step. Its first `size` columns are the outputs."""
        weights = self.rnn.all_weights[0]
        if isinstance(self.rnn, nn.GRU):
            return torch.gru_cell(inputs, state, *weights)
        return torch.cat(torch.lstm_cell(inputs, state.split(self.size, 1), *weights), 1)

    def forward(self, inputs: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Return the outputs, [row, size], for sequences that follow each other in the rows.

        `starts`, [row], is true at each sequence's first row, and `states` has the state before
        each row. The sequences are padded to one length, as torch runs that fastest.
        """
        if self.length and is_recording():
            return self._scan(inputs, states, starts)
        firsts = starts.nonzero()[:, 0]
        sequence = starts.cumsum(0) - 1
        time = torch.arange(len(starts), device=starts.device) - firsts[sequence]
        shape = int(time.max()) + 1, len(firsts)
        places = time * len(firsts) + sequence
        padded = inputs.new_zeros(shape[0] * shape[1], inputs.shape[1]).index_copy(
            0, places, inputs
        )
        initial = [part.contiguous()[None] for part in states[firsts].split(self.size, 1)]
        outputs: Tensor
        outputs, _ = self.rnn(
            padded.view(*shape, -1), tuple(initial) if len(initial) > 1 else initial[0]
        )
        return torch.index_select(outputs.flatten(0, 1), 0, places)

    def _scan(self, inputs: Tensor, states: Tensor, starts: Tensor) -> Tensor:
        """Do the same step by step, so that no shape depends on where the episodes start."""
        columns = inputs, states, starts[:, None]
        by_time = (column.unflatten(0, (-1, self.length)).unbind(1) for column in columns)
        state, outputs = states[:: self.length], []
        for step_inputs, first_state, is_start in zip(*by_time, strict=True):
            state = self.step(step_inputs, torch.where(is_start, first_state, state))
            outputs.append(state[:, : self.size])
        return torch.stack(outputs, 1).flatten(0, 1)
