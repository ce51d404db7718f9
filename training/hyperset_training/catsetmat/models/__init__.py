"""The set-matching models: `nn.Module`s that hold no data, loss or optimizer."""
