"""What a sweep stores: the ledger, checkpoints and weights, and the results that follow from them."""
